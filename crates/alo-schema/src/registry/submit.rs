//! Finds the id of a user's schema.

use alo::Error;

use super::api::{Backend, Document, Link, Refusal, Request};
use crate::frame::Id;
use crate::schema::{Reference, Schema};

#[derive(Clone, Copy)]
pub(super) enum Submission {
    LookUp,
    Register,
}

impl Submission {
    pub(super) async fn id_of(
        self,
        backend: &Backend,
        subject: &str,
        schema: &Schema,
    ) -> Result<i32, Error> {
        let mut versions = Vec::new();
        for reference in schema.dependencies() {
            let document = document(&reference.schema, &versions);
            let version = self.version(backend, &reference.subject, &document).await;
            let version = version.map_err(|refusal| explain(refusal, &reference.subject))?;
            versions.push((reference, version));
        }
        let document = document(schema, &versions);
        let found = self.submit(backend, subject, &document).await;
        let (id, _) = found.map_err(|refusal| explain(refusal, subject))?;
        Ok(id)
    }

    /// The id, and the version if the answer has it.
    async fn submit(
        self,
        backend: &Backend,
        subject: &str,
        document: &Document,
    ) -> Result<(i32, Option<i32>), Refusal> {
        let look_up = backend.ask(Request::LookUp(subject, document));
        let answer = match self {
            Self::LookUp => look_up.await?,
            Self::Register => match backend.ask(Request::Register(subject, document)).await {
                // Of two programs that register one schema at once, Apicurio refuses the second.
                Err(refusal @ Refusal::Invalid(_)) => look_up.await.map_err(|_| refusal)?,
                answer => answer?,
            },
        };
        let id = answer.id.ok_or_else(|| Refusal::lacks("id"))?;
        check_references(backend, subject, id, document).await?;
        Ok((id, answer.version))
    }

    async fn version(
        self,
        backend: &Backend,
        subject: &str,
        document: &Document,
    ) -> Result<i32, Refusal> {
        if let (_, Some(version)) = self.submit(backend, subject, document).await? {
            return Ok(version);
        }
        // The answer to a registration may have only the id.
        let answer = backend.ask(Request::LookUp(subject, document)).await?;
        answer.version.ok_or_else(|| Refusal::lacks("version"))
    }
}

/// Apicurio tells schemas apart by their own text alone. Readers would then decode what is written
/// with new references by the old ones.
async fn check_references(
    backend: &Backend,
    subject: &str,
    id: i32,
    ours: &Document,
) -> Result<(), Refusal> {
    let Some(ours) = &ours.references else {
        return Ok(());
    };
    let request = Request::Schema(Id::Number(id), Some(subject));
    let theirs = backend.ask(request).await?;
    let theirs = theirs.document.references.unwrap_or_default();
    match ours.iter().find(|link| !theirs.contains(link)) {
        None => Ok(()),
        Some(link) => Err(Refusal::Invalid(format!(
            "the registry has this text as schema id {id}, but not with version {} of the subject \
             {:?} as its reference; change its text too, as by a `doc` or a comment",
            link.version, link.subject
        ))),
    }
}

/// `versions` has each of the schema's references.
fn document(schema: &Schema, versions: &[(&Reference, i32)]) -> Document {
    let link = |reference: &Reference| {
        let (_, version) = versions.iter().find(|(known, _)| known.is(reference))?;
        Some(Link {
            name: reference.name.clone(),
            subject: reference.subject.clone(),
            version: *version,
        })
    };
    let links = Vec::from_iter(schema.references.iter().filter_map(link));
    Document {
        schema: Some(schema.text.to_string()),
        schema_type: schema.language.schema_type().map(str::to_owned),
        references: (!links.is_empty()).then_some(links),
    }
}

fn explain(refusal: Refusal, subject: &str) -> Error {
    let advice = match refusal {
        Refusal::Missing(_) => "; register this schema there, or call `Registry::register`",
        _ => "",
    };
    refusal.or(|cause| Error::config(format!("subject {subject:?}: {cause}{advice}")))
}
