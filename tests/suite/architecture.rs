//! The table of modules in `docs/architecture.md` is the truth.

use std::fs;
use std::path::{Path, PathBuf};

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn each_module_uses_only_those_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let cells = page
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split('|').nth(1).unwrap());
    let order: Vec<&str> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    for file in files(&root.join("src")) {
        let is_group = |name: &&str| ["estimation", "inference", "models"].contains(name);
        let parts = file.strip_prefix(root.join("src")).unwrap().iter();
        let mut names = parts.map(|part| part.to_str().unwrap().trim_end_matches(".rs"));
        let module = names.find(|name| !is_group(name)).unwrap();
        if ["lib", "mod", "prelude"].contains(&module) {
            continue;
        }
        let index = order.iter().position(|name| *name == module).expect(module);
        let text = fs::read_to_string(&file).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let used =
                order[index + 1..].iter().find(|later| line.contains(&format!("crate::{later}::")));
            assert_eq!(used, None, "{}: {line}", file.display());
        }
    }
}
