//! A registry with no server.

use std::collections::BTreeMap;

use super::api::{Answer, Document, Refusal, Request, UNKNOWN_ID};
use crate::frame::Id;

#[derive(Default)]
pub(super) struct Memory {
    /// An id is a place here, counted from 1.
    schemas: Vec<Document>,
    /// The id of each version, which counts from 1 too.
    subjects: BTreeMap<String, Vec<i32>>,
}

impl Memory {
    pub(super) fn answer(&mut self, request: Request<'_>) -> Result<Answer, Refusal> {
        let found = match request {
            Request::Schema(Id::Number(id), _) => self.by_id(id),
            Request::Schema(Id::Guid(_), _) => None,
            Request::Version(subject, wanted) => {
                (self.versions(subject)).find(|it| it.version == Some(wanted))
            }
            Request::Latest(subject) => self.versions(subject).last(),
            Request::LookUp(subject, document) => {
                self.versions(subject).find(|it| it.document == *document)
            }
            Request::Register(subject, document) => {
                let id = place(&mut self.schemas, document);
                place(self.subjects.entry(subject.to_owned()).or_default(), &id);
                self.by_id(id)
            }
        };
        let cause = match request {
            Request::Schema(..) => UNKNOWN_ID,
            _ => "the registry does not have it",
        };
        found.ok_or_else(|| Refusal::Missing(cause.to_owned()))
    }

    fn by_id(&self, id: i32) -> Option<Answer> {
        let document = self
            .schemas
            .get(usize::try_from(id).ok()?.checked_sub(1)?)?;
        Some(Answer {
            document: document.clone(),
            id: Some(id),
            version: None,
        })
    }

    fn versions(&self, subject: &str) -> impl Iterator<Item = Answer> {
        let ids = self.subjects.get(subject).into_iter().flatten();
        ids.zip(1..).filter_map(|(id, version)| {
            let version = Some(version);
            Some(Answer {
                version,
                ..self.by_id(*id)?
            })
        })
    }
}

/// Where `item` is in `list`, counted from 1. It is added if it is new.
fn place<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T) -> i32 {
    if !list.contains(item) {
        list.push(item.clone());
    }
    list.iter().take_while(|other| *other != item).count() as i32 + 1
}
