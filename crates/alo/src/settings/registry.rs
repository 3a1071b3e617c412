//! Decides which supplier's value each property has, and which changes to refuse. No I/O, no clock.

use std::collections::HashMap;

use super::{Reading, property::Property, supplier::Value};
use crate::Error;

pub(super) struct Registry {
    slots: Vec<Slot>,
    /// In order of precedence.
    layers: Vec<Layer>,
}

struct Slot {
    key: String,
    property: Box<dyn Property>,
    /// A property is set only when this changes, so a reread does not undo a `Live::set` by hand.
    applied: Option<Value>,
}

/// What one supplier last had that was good, by normal key.
struct Layer {
    name: String,
    values: HashMap<String, Value>,
    problems: Vec<String>,
}

impl Registry {
    pub(super) fn load(
        properties: Vec<Box<dyn Property>>,
        supplied: Vec<(String, Reading)>,
    ) -> Result<Self, Error> {
        let mut registry = Self {
            slots: Vec::new(),
            layers: Vec::new(),
        };
        for property in properties {
            registry.slots.push(Slot {
                key: normal(property.key()),
                property,
                applied: None,
            });
        }
        for (rank, (name, reading)) in supplied.into_iter().enumerate() {
            registry.layers.push(Layer {
                name: name.clone(),
                values: HashMap::new(),
                problems: Vec::new(),
            });
            let accepted = registry.accept(rank, reading);
            let remarks = accepted.map_err(|cause| Error::config(format!("{name}: {cause}")))?;
            registry.report(rank, remarks);
        }
        // Only now, so that a refused start has changed nothing.
        registry.apply();
        Ok(registry)
    }

    pub(super) fn update(&mut self, rank: usize, reading: Reading) {
        let refused = |cause| vec![format!("{cause}; the last good values stay")];
        let problems = self.accept(rank, reading).unwrap_or_else(refused);
        self.report(rank, problems);
        self.apply();
    }

    pub(super) fn problems(&self) -> Vec<Error> {
        let of_layer = |layer: &Layer| {
            let named = |problem| Error::config(format!("{}: {problem}", layer.name));
            layer.problems.iter().map(named).collect::<Vec<_>>()
        };
        self.layers.iter().flat_map(of_layer).collect()
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.slots.iter().any(|slot| slot.property.is_in_use())
    }

    /// Takes all of a reading or none of it. Gives remarks on the keys that it passed over.
    fn accept(&mut self, rank: usize, reading: Reading) -> Result<Vec<String>, String> {
        let mut values = HashMap::new();
        let mut unknown = Vec::new();
        for (written, value) in reading.map_err(|cause| cause.to_string())?.0 {
            let key = normal(&written);
            if self.slots.iter().all(|slot| slot.key != key) {
                unknown.push(written);
            } else if values.insert(key, value).is_some() {
                return Err(format!("`{written}` is given in two spellings"));
            }
        }
        for Slot { key, property, .. } in &self.slots {
            let name = property.key();
            if let Some(value) = values.get(key) {
                let checked = property.check(Some(value));
                checked.map_err(|cause| format!("`{name}` cannot be {value}: {cause}"))?;
            } else if let Some(typo) = unknown.iter().find(|typo| resembles(&normal(typo), key)) {
                // To apply this would send the property back to its default, such as no limit.
                return Err(format!("`{typo}` is no setting (did you mean `{name}`?)"));
            }
        }
        self.layers[rank].values = values;
        // Other keys may be meant for another program, or for this one's next version.
        let known: Vec<_> = self.slots.iter().map(|slot| slot.property.key()).collect();
        let known = known.join(", ");
        let remark = |key| format!("`{key:.60}` is no setting and is ignored (there are: {known})");
        let mut remarks: Vec<_> = unknown.iter().take(MAX_REMARKS).map(remark).collect();
        if unknown.len() > MAX_REMARKS {
            remarks.push(format!("{} keys in all are ignored", unknown.len()));
        }
        Ok(remarks)
    }

    /// Logs a problem once, however often a supplier is polled.
    fn report(&mut self, rank: usize, problems: Vec<String>) {
        let layer = &mut self.layers[rank];
        for problem in problems.iter().filter(|p| !layer.problems.contains(p)) {
            tracing::warn!("{}: {problem}", layer.name);
        }
        layer.problems = problems;
    }

    fn apply(&mut self) {
        for slot in &mut self.slots {
            let mut layers = self.layers.iter();
            let winner =
                layers.find_map(|layer| Some((&*layer.name, layer.values.get(&slot.key)?)));
            let value = winner.map(|(_, value)| value);
            if value == slot.applied.as_ref() {
                continue;
            }
            let key = slot.property.key();
            match (slot.property.apply(value), winner) {
                (Ok(()), Some((from, value))) => tracing::info!("`{key}` is {value}, from {from}"),
                (Ok(()), None) => tracing::info!("`{key}` is back at its default"),
                // An operator added its rule after this value was checked.
                (Err(cause), _) => tracing::warn!("`{key}` keeps its value: {cause}"),
            }
            slot.applied = value.cloned();
        }
    }
}

const MAX_REMARKS: usize = 10;

fn normal(key: &str) -> String {
    key.trim().to_lowercase().replace(['_', '-'], ".")
}

/// Whether `written` is `key` with a slip or two, or has strayed under a TOML table's heading.
fn resembles(written: &str, key: &str) -> bool {
    let slips = if key.len() < 8 { 1 } else { 2 };
    let near = written.len().abs_diff(key.len()) <= 2 * slips
        && strsim::osa_distance(written, key) <= slips;
    let heading = written.strip_suffix(key);
    near || heading.is_some_and(|heading| heading.ends_with('.'))
}
