//! What a stranger does first: paste the README into an empty folder, and run it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use alo_tests::{Child, PATIENCE, PrivateKafka, TestRecord, eventually};

const URL: &str = "URL-OF-THIS-REPOSITORY";
const CRATES: [&str; 5] = [
    "alo",
    "alo-kafka",
    "alo-rabbitmq",
    "alo-decorators",
    "alo-schema",
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The workspace's own, so that what both build, such as librdkafka, is built once.
fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

fn run(folder: &Path, program: &str, args: &[&str]) -> String {
    let mut command = Command::new(program);
    // Build scripts watch some of the variables that cargo sets for a test, and would run again.
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
        command.env_remove(name);
    }
    let output = command.args(args).current_dir(folder).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{program} {args:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

fn readme_block(language: &str) -> String {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let (_, rest) = readme.split_once(&format!("```{language}")).unwrap();
    let (block, _) = rest.split_once("```").unwrap();
    block.split_once('\n').unwrap().1.to_owned()
}

/// A repository of the checkout as it is now, uncommitted changes included.
fn publish_to_git(folder: &Path) -> PathBuf {
    let repository = folder.join("repository");
    let files = run(
        root(),
        "git",
        &["ls-files", "--cached", "--others", "--exclude-standard"],
    );
    for file in files.lines().filter(|file| root().join(file).is_file()) {
        fs::create_dir_all(repository.join(file).parent().unwrap()).unwrap();
        fs::copy(root().join(file), repository.join(file)).unwrap();
    }
    run(&repository, "git", &["init"]);
    run(&repository, "git", &["add", "."]);
    let identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"];
    run(
        &repository,
        "git",
        &[&identity[..], &["commit", "--no-gpg-sign", "-m", "test"]].concat(),
    );
    repository
}

/// Unpacks what `cargo package` makes, and gives the README's dependencies pointed at that.
fn package(folder: &Path, repository: &Path) -> String {
    let mut args = vec!["package", "--no-verify", "--target-dir", "target"];
    args.extend(CRATES.iter().flat_map(|name| ["-p", name]));
    run(repository, env!("CARGO"), &args);

    let (mut dependencies, mut patches) = (readme_block("toml"), "[patch.crates-io]\n".to_owned());
    for name in CRATES {
        let release = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        let archive = repository.join(format!("target/package/{release}.crate"));
        run(folder, "tar", &["xzf", archive.to_str().unwrap()]);
        assert!(folder.join(&release).join("LICENSE-MIT").is_file());
        let by_path = format!("{name} = {{ path = {:?} }}\n", folder.join(release));
        dependencies = dependencies.replace(&format!("{name} = {{ git = \"{URL}\" }}\n"), &by_path);
        patches += if name == "alo" { &by_path } else { "" };
    }
    dependencies + &patches
}

fn build(folder: &Path, name: &str, dependencies: &str, brokers: &str) -> PathBuf {
    let project = folder.join(name);
    fs::create_dir_all(project.join("src")).unwrap();
    let head =
        format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n[profile.dev]\ndebug = false\n");
    fs::write(project.join("Cargo.toml"), head + dependencies).unwrap();
    let program = readme_block("rust").replace("localhost:9092", brokers);
    fs::write(project.join("src/main.rs"), program).unwrap();
    // The versions that were tested, so that someone else's release cannot fail this test.
    fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    run(
        &project,
        env!("CARGO"),
        &["build", "--target-dir", target().to_str().unwrap()],
    );
    target().join("debug").join(name)
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_readme_program_runs_from_git_and_from_packages() {
    let folder = tempfile::tempdir().unwrap();
    let repository = publish_to_git(folder.path());
    let from_git = readme_block("toml").replace(URL, &format!("file://{}", repository.display()));
    let from_packages = package(folder.path(), &repository);

    // The README's topic and group names are fixed, so they get a broker to themselves.
    let cluster = PrivateKafka::up(1).await;
    let kafka = cluster.witness();
    kafka.create_topic("locations", 2, &[]).await;
    kafka.create_topic("addresses", 2, &[]).await;

    for (name, dependencies) in [("from-git", from_git), ("from-packages", from_packages)] {
        let program = build(folder.path(), name, &dependencies, kafka.brokers());
        let location = format!(r#"{{"user":"{name}","timestamp":1,"accuracy":5.0}}"#);
        kafka
            .produce("locations", [TestRecord::new(location).key(name)])
            .await;

        let mut running = Child::spawn(&mut Command::new(program));
        eventually(PATIENCE, "the address", async || {
            let written = kafka.read("addresses").await;
            written
                .iter()
                .any(|r| r.key_text() == name && r.text().contains("Main Street"))
        })
        .await;
        running.terminate();
        assert!(running.wait().await.success(), "{:?}", running.stderr());
        assert_eq!(kafka.lag("tracker", "locations").await, 0);
    }
}

#[test]
fn the_core_pulls_in_no_broker_client() {
    let args = [
        "tree",
        "--locked",
        "-p",
        "alo",
        "--all-features",
        "--edges",
        "normal,build",
    ];
    let tree = run(root(), env!("CARGO"), &args);
    assert!(tree.contains("tokio"), "{tree}");
    for client in ["rdkafka", "lapin", "amq-protocol"] {
        assert!(!tree.contains(client), "{tree}");
    }
}
