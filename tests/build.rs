//! Lists the manual's pages for `src/manual.rs`, so that no page can be left untested.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let folder = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let root = folder("CARGO_MANIFEST_DIR").join("..");
    println!("cargo::rerun-if-changed=../docs");

    let mut pages = Vec::new();
    for entry in fs::read_dir(&root)?.chain(fs::read_dir(root.join("docs"))?) {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages.sort();

    let mut modules = String::new();
    for page in pages {
        let name = page.strip_prefix(&root).expect("listed from the root");
        let name = name.to_string_lossy().to_lowercase();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        modules += &format!("#[doc = include_str!({page:?})]\nmod {name} {{}}\n");
    }
    fs::write(folder("OUT_DIR").join("pages.rs"), modules)
}
