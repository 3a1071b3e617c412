//! Fetches a schema with all that it refers to.

use foldhash::HashMap;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Inner;
use super::api::{Answer, Link, Refusal, Request};
use crate::schema::{Language, Reference, Schema};

/// For one schema, directly or not.
const MAX_REFERENCES: usize = 2_000;

pub(super) async fn load(registry: &Inner, request: Request<'_>) -> Result<Loaded, Refusal> {
    let mut loading = Loading {
        registry,
        bytes: 0,
        references: 0,
        loaded: HashMap::default(),
    };
    loading.schema(request, 0).await
}

#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) schema: Schema,
    pub(super) id: Option<i32>,
    /// How many references follow each other from here, at most.
    height: usize,
}

struct Loading<'a> {
    registry: &'a Inner,
    bytes: usize,
    references: usize,
    /// By subject and version. It is not kept for the next schema, since a subject that was deleted
    /// counts its versions from 1 again.
    loaded: HashMap<(String, i32), Loaded>,
}

impl Loading<'_> {
    fn schema<'a>(
        &'a mut self,
        request: Request<'a>,
        depth: usize,
    ) -> BoxFuture<'a, Result<Loaded, Refusal>> {
        async move {
            let Answer { document, id, .. } = self.registry.backend.ask(request).await?;
            let text = document.schema.ok_or_else(|| Refusal::lacks("schema"))?;
            let links = document.references.unwrap_or_default();
            let names = links.iter().map(|it| it.name.len() + it.subject.len());
            self.bytes += text.len() + names.sum::<usize>();
            let max_bytes = self.registry.limits.schema_bytes;
            if self.bytes > max_bytes {
                return Err(Refusal::over("max_schema_bytes", max_bytes));
            }
            let mut schema = Schema::new(Language::of(document.schema_type.as_deref())?, &text);
            let (mut references, mut height) = (Vec::new(), 0);
            for link in links {
                let loaded = self.referred(&link, depth + 1).await?;
                height = height.max(loaded.height + 1);
                references.push(Reference {
                    name: link.name,
                    subject: link.subject,
                    schema: loaded.schema,
                });
            }
            schema.references = references.into();
            Ok(Loaded { schema, id, height })
        }
        .boxed()
    }

    async fn referred(&mut self, link: &Link, depth: usize) -> Result<Loaded, Refusal> {
        self.references += 1;
        if self.references > MAX_REFERENCES {
            let cause = format!("the schema has more than {MAX_REFERENCES} references in all");
            return Err(Refusal::OverLimit(cause));
        }
        let key = (link.subject.clone(), link.version);
        let known = self.loaded.get(&key);
        let max_depth = self.registry.limits.reference_depth;
        if depth + known.map_or(0, |known| known.height) > max_depth {
            return Err(Refusal::over("max_reference_depth", max_depth));
        }
        if let Some(known) = known {
            return Ok(known.clone());
        }
        let loaded = self.schema(Request::Version(&key.0, key.1), depth).await;
        let loaded = loaded.map_err(|refusal| match refusal {
            Refusal::Missing(cause) => Refusal::Missing(format!(
                "it refers to version {} of the subject {:?}: {cause}",
                link.version, link.subject
            )),
            other => other,
        })?;
        self.loaded.insert(key, loaded.clone());
        Ok(loaded)
    }
}
