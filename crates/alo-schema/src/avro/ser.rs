//! Writes one value as a [`Graph`]'s type.

use serde::Serialize;

use super::fault::Fault;
use super::graph::{Field, Graph, Shape, Type, TypeId};
use super::slot::{Fit, Slot};
use crate::varint;

/// A recursive record's defaults can call for each other without end.
const MAX_DEFAULT_DEPTH: u8 = 16;

pub(crate) fn encode<T: Serialize + ?Sized>(
    graph: &Graph,
    value: &T,
    output: &mut Vec<u8>,
) -> Result<(), Fault> {
    let start = output.len();
    Context::new(graph).write(graph.root, value, output)?;
    if graph.is_raw {
        let mut rest = &output[start..];
        varint::read(&mut rest);
        let end = output.len() - rest.len();
        output.drain(start..end);
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) graph: &'a Graph,
    /// How many defaults the value is a part of.
    defaults: u8,
}

impl<'a> Context<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        Self { graph, defaults: 0 }
    }

    /// A schema's JSON spells some types its own way.
    pub(super) fn is_default(self) -> bool {
        self.defaults > 0
    }

    pub(super) fn write<T: Serialize + ?Sized>(
        self,
        mut id: TypeId,
        value: &T,
        output: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        if let Shape::Union(branches) = &self.graph[id].shape {
            let index = self.choose(branches, value)?;
            varint::write_size(index, output);
            id = branches[index];
        }
        let slot = Slot::new(self, &self.graph[id], Some(output));
        value.serialize(slot).map(drop)
    }

    /// Writes the field's default, if it has one.
    pub(super) fn write_default(
        mut self,
        field: &Field,
        output: &mut Vec<u8>,
    ) -> Result<bool, Fault> {
        let Some(default) = &field.default else {
            return Ok(false);
        };
        self.defaults += 1;
        let written = match self.defaults {
            MAX_DEFAULT_DEPTH => Err(Fault::new("it contains itself")),
            _ => self.write(field.of, default, output),
        };
        written.map(|()| true).map_err(|fault| match self.defaults {
            1 => Fault::new(format!(
                "the default of `{}` is invalid: {fault}",
                field.name
            )),
            _ => fault,
        })
    }

    /// The index of the branch that `value` fits best. A default is of the first that it fits.
    fn choose<T: Serialize + ?Sized>(self, branches: &[TypeId], value: &T) -> Result<usize, Fault> {
        let (mut best, mut rival, mut nearest) = (None::<(Fit, usize, &Type)>, None, None);
        for (index, of) in branches.iter().map(|id| &self.graph[*id]).enumerate() {
            match (value.serialize(Slot::new(self, of, None)), best) {
                (Ok(_), _) if self.is_default() => return Ok(index),
                (Ok(fit), Some((other, ..))) if fit > other => {}
                (Ok(fit), Some((other, ..))) if fit == other => rival = Some(of),
                (Ok(fit), _) => (best, rival) = (Some((fit, index, of)), None),
                (Err(fault), _) if fault.is_other_branch() => {}
                // A branch that is of the value's kind says best why the value does not fit.
                (Err(fault), _) => nearest = nearest.or(Some(fault)),
            }
        }
        // A decimal with a digit too many is an error, and not bytes or a rounded float.
        let best = best.filter(|(fit, ..)| *fit < Fit::Last || nearest.is_none());
        match (best, rival) {
            // Two records with the same fields mean different things.
            (Some((.., first)), Some(second)) if first.is_named() && second.is_named() => {
                let advice = "name its type or its variant after one";
                Err(Fault::new(format!(
                    "the value fits both {first} and {second}: {advice}"
                )))
            }
            (Some((_, index, _)), _) => Ok(index),
            (None, _) => Err(nearest.unwrap_or_else(|| {
                let names = Vec::from_iter(branches.iter().map(|id| self.graph[*id].to_string()));
                Fault::new(format!("the value is none of {}", names.join(", ")))
            })),
        }
    }
}
