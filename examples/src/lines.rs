//! Lines of JSON on standard output, for `head`, `grep` and `jq`.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use alo::AloStream;
use anyhow::Result;
use serde::Serialize;

/// A key or a payload as text, with U+FFFD for what is not UTF-8.
pub fn lossy(bytes: Option<&[u8]>) -> Option<String> {
    bytes.map(String::from_utf8_lossy).map(Cow::into_owned)
}

/// Prints each value of a stream that commits nothing, until it ends or the pipe is closed.
pub async fn print_lines(mut lines: impl AloStream<Value: Serialize> + Unpin) -> Result<()> {
    let (control, mut out) = (lines.control(), BufWriter::new(io::stdout()));
    let mut printed = Ok(());
    while printed.is_ok()
        && let Some(message) = lines.recv().await?
    {
        let json = serde_json::to_writer(&mut out, message.value());
        printed = json.map_err(io::Error::from).and_then(|()| writeln!(out));
        message.ack();
    }
    let printed = printed.and_then(|()| out.flush());
    drop(lines);
    control.closed().await?;
    match printed {
        // A program such as `head` has read enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => Ok(printed?),
    }
}
