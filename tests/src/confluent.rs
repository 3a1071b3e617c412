//! A schema registry, and Confluent's Python serializers as its other client.

use std::{env::var_os, process::Command};

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{broker_env, private, process};

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/confluent/peer.py");

/// The registry that a test binary shares, and the Python that uses it with the shared Kafka.
#[derive(Debug)]
pub struct Confluent {
    url: String,
    python: String,
}

impl Confluent {
    /// Those in `ALO_REGISTRY` and `ALO_PYTHON`, or else under tests/run a registry that the first
    /// call starts.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Confluent> = OnceCell::const_new();
        let find = async || {
            // A static is never dropped, so outside tests/run nothing would stop the registry.
            if var_os("ALO_REGISTRY").is_some() || var_os("ALO_TEST_DIR").is_none() {
                return Self::of(broker_env);
            }
            let exports = private::lasting_registry().await;
            Self::of(|name| exports[name].clone())
        };
        SHARED.get_or_init(find).await
    }

    fn of(variable: impl Fn(&str) -> String) -> Self {
        Self {
            url: variable("ALO_REGISTRY"),
            python: variable("ALO_PYTHON"),
        }
    }

    /// The URL of the registry's Confluent API.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Takes steps of `peer.py`, and gives the result of each. Python needs a second to start, so
    /// a test should make few calls.
    pub async fn run(&self, steps: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let mut command = Command::new(&self.python);
        command.arg(PEER).env("ALO_REGISTRY", &self.url);
        let request = json!({"steps": Vec::from_iter(steps)});
        let answer = process::output(command, request.to_string().into()).await;
        let mut answer: Value = serde_json::from_str(&answer).expect("an answer in JSON");
        serde_json::from_value(answer["results"].take()).expect("a list of results")
    }
}
