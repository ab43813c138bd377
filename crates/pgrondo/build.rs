//! Embeds every file of the SQL folders, so that adding one needs no change to the Rust code.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=sql");
    let mut code = String::new();
    for folder in ["migrations", "functions", "pgmq"] {
        writeln!(code, "const {}: &[SqlFile] = &[", folder.to_uppercase()).unwrap();
        for name in sql_files(&Path::new("sql").join(folder)) {
            let path = format!("{folder}/{name}");
            let text =
                format!("include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/sql/\", {path:?}))");
            writeln!(code, "    SqlFile {{ path: {path:?}, text: {text} }},").unwrap();
        }
        code += "];\n";
    }
    for (name, version) in sql_files(Path::new("sql/migrations")).iter().zip(1..) {
        let prefix = format!("{version:03}_");
        assert!(
            name.starts_with(&prefix),
            "the migration {name} should be named {prefix}*.sql"
        );
    }
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(out_dir.join("sql_files.rs"), code).unwrap();
}

/// The paths below a folder, in the order of their installation.
fn sql_files(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.starts_with('.') {
            continue;
        } else if name.ends_with(".sql") {
            names.push(name);
        } else {
            let inner = sql_files(&folder.join(&name));
            names.extend(inner.iter().map(|file| format!("{name}/{file}")));
        }
    }
    names.sort();
    names
}
