//! Programs that a test runs as processes of their own.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

use crate::{PATIENCE, blocking, poll_until};

/// A command for an example that was built in the same profile as this test.
pub fn example(name: &str) -> Command {
    let test = std::env::current_exe().expect("this test's path");
    let profile = test.ancestors().nth(2).expect("target/PROFILE/deps/TEST");
    let path = profile.join("examples").join(name);
    assert!(
        path.exists(),
        "{} is missing: run tests/run, or first `cargo build --examples`",
        path.display()
    );
    Command::new(path)
}

/// A running program whose output is captured. It is killed on drop.
#[derive(Debug)]
pub struct Child {
    command: String,
    process: std::process::Child,
    stdout: Capture,
    stderr: Capture,
}

impl Child {
    /// Starts a program.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = start(command.stdin(Stdio::null()));
        Self {
            command: format!("{command:?}"),
            stdout: Capture::of(process.stdout.take().expect("piped")),
            stderr: Capture::of(process.stderr.take().expect("piped")),
            process,
        }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// The lines on its standard output so far.
    pub fn stdout(&self) -> Vec<String> {
        self.stdout.lines.lock().unwrap().clone()
    }

    /// The lines on its standard error so far.
    pub fn stderr(&self) -> Vec<String> {
        self.stderr.lines.lock().unwrap().clone()
    }

    /// Waits for a line that contains `text`, on either output, and gives it.
    pub async fn line_with(&self, text: &str) -> String {
        let line = poll_until(PATIENCE, async || {
            // Read first: the last lines may arrive between the search and a later check.
            let closed = self.closed();
            let line = self.stdout.find(text).or_else(|| self.stderr.find(text));
            (line.is_some() || closed).then_some(line)
        });
        let line = line.await.flatten();
        line.unwrap_or_else(|| panic!("{} never printed {text:?}", self.command))
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Waits until it has exited and all its output is captured.
    pub async fn wait(&mut self) -> ExitStatus {
        let status = poll_until(PATIENCE, async || self.status().filter(|_| self.closed())).await;
        status.unwrap_or_else(|| panic!("{} did not exit", self.command))
    }

    /// Ends it with `kill -9`, and waits for that.
    pub async fn kill(&mut self) {
        self.signal(libc::SIGKILL);
        self.wait().await;
    }

    /// Sends SIGTERM.
    pub fn terminate(&mut self) {
        self.signal(libc::SIGTERM);
    }

    /// Sends SIGSTOP.
    pub fn suspend(&mut self) {
        self.signal(libc::SIGSTOP);
    }

    /// Sends SIGCONT.
    pub fn resume(&mut self) {
        self.signal(libc::SIGCONT);
    }

    /// A fault aimed at a program that is already gone would test nothing, so that panics.
    fn signal(&mut self, signal: i32) {
        assert_eq!(self.status(), None, "{} had exited", self.command);
        // SAFETY: `kill` takes no pointers. The child is not yet reaped, so the id is still its own.
        let result = unsafe { libc::kill(self.id() as i32, signal) };
        assert_eq!(result, 0, "could not signal {}", self.command);
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().expect("the child's status")
    }

    fn closed(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            for (name, lines) in [("stdout", self.stdout()), ("stderr", self.stderr())] {
                let tail = lines[lines.len().saturating_sub(30)..].join("\n");
                eprintln!("--- the end of the {name} of {}\n{tail}", self.command);
            }
        }
    }
}

#[derive(Debug)]
struct Capture {
    lines: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let captured = lines.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                captured.lock().unwrap().push(line);
            }
        });
        Self { lines, reader }
    }

    fn find(&self, text: &str) -> Option<String> {
        let lines = self.lines.lock().unwrap();
        lines.iter().find(|line| line.contains(text)).cloned()
    }
}

fn start(command: &mut Command) -> std::process::Child {
    let started = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    started.unwrap_or_else(|error| panic!("could not start {command:?}: {error}"))
}

/// Runs a program that must succeed, and gives its standard output.
pub(crate) async fn output(mut command: Command, input: Vec<u8>) -> String {
    blocking(move || {
        let mut process = start(command.stdin(Stdio::piped()));
        let mut stdin = process.stdin.take().expect("piped");
        let writer = thread::spawn(move || stdin.write_all(&input));
        let output = process.wait_with_output().expect("the child's output");
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let (status, stderr) = (output.status, String::from_utf8_lossy(&output.stderr));
        assert!(status.success(), "{command:?}: {status}\n{stdout}{stderr}");
        writer.join().unwrap().expect("it reads all its input");
        stdout
    })
    .await
}
