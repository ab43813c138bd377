//! Which named databases a call is about.

use std::path::Path;

use anyhow::Result;
use pgrondo::{Citus, Database, JobName};
use pgrondo_supervisor::{DEFAULT_FILE, Databases};

use crate::dev_record;
use crate::exit::wrong_call;
use crate::globals::Globals;

/// A global option after the command's name replaces those before it, and would drop databases.
pub fn check_sides(globals: &Globals) -> Result<()> {
    let args = std::env::args_os().map(|arg| arg.to_string_lossy().into_owned());
    let flags = (args.take_while(|arg| arg != "--"))
        .filter(|arg| arg.split('=').next() == Some("--database"));
    if flags.count() > globals.databases.len() {
        return Err(wrong_call(
            "put every --database on the same side of the command's name",
        ));
    }
    Ok(())
}

/// The databases that have a name, narrowed by each `--database NAME`. With none, the call is about
/// the one that `--database-url` and its fallbacks lead to.
pub async fn named(globals: &Globals, has_url_flag: bool, ids: bool) -> Result<Vec<Database>> {
    let (defined, picked): (Vec<String>, Vec<String>) =
        (globals.databases.iter().cloned()).partition(|flag| flag.contains('='));
    let is_asked_for = !globals.databases.is_empty() || globals.config.is_some();
    if globals.citus && (!defined.is_empty() || globals.config.is_some()) {
        return Err(wrong_call("--citus cannot be used with named databases"));
    }
    if has_url_flag && is_asked_for && !globals.citus {
        return Err(wrong_call(
            "--database-url cannot be used with named databases",
        ));
    }
    let here = std::env::current_dir().unwrap_or_default();
    let table = match &globals.config {
        _ if globals.citus => None,
        _ if !defined.is_empty() => Some(Databases::from_flags(&defined)?),
        Some(path) => Databases::from_file(&here, path)?,
        None if has_url_flag || !may_name_databases(DEFAULT_FILE) => None,
        None if !is_asked_for && !ids && has_own_database(&here) => None,
        None => Databases::from_file(&here, Path::new(DEFAULT_FILE))?,
    };
    let table = table.map(|table| match picked.is_empty() {
        true => table,
        false => table.only(&picked).unwrap_or(table),
    });
    let mut all = match table {
        Some(table) => match table.build(&globals.schema()?)? {
            all if all.is_empty() => return Err(wrong_call("[databases] names no database")),
            all => all,
        },
        None if globals.citus => Citus::new(globals.builder()?.build()?).nodes().await?,
        None => Vec::new(),
    };
    for name in &picked {
        Database::check_name(name)
            .map_err(|_| wrong_call("--database takes NAME, or NAME=URL as in eu=postgres://…"))?;
        let database = Some(name.clone());
        JobName { database, id: 0 }.find_in(&all)?;
    }
    all.retain(|it| picked.is_empty() || picked.iter().any(|name| name == it.name()));
    Ok(all)
}

/// Whether a command that is told of no database would use the table of this directory's file.
pub fn file_names_databases(here: &Path) -> bool {
    may_name_databases(DEFAULT_FILE) && !has_own_database(here)
}

/// A mistake in a file that names no databases must not stop the commands that never needed it.
fn may_name_databases(path: &str) -> bool {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let is_mark = |c: char| c.is_whitespace() || "\u{feff}[\"'".contains(c);
    (text.lines()).any(|line| line.trim_start_matches(is_mark).starts_with("databases"))
}

/// The variable says that `DATABASE_URL` was chosen for this process, as for a job's. And
/// `pgrondo dev` stands in for the file's databases.
fn has_own_database(here: &Path) -> bool {
    let dev = dev_record::find().ok().flatten();
    std::env::var_os("PGRONDO_DATABASE").is_some() || dev.is_some_and(|dev| dev.project == here)
}

/// Those that the ids name. Only a list of jobs to change may name more than one.
pub fn of_ids(ids: &[(&JobName, bool)], globals: &Globals) -> Result<Vec<Database>> {
    let all = &globals.named;
    let has_picks = globals.databases.iter().any(|flag| !flag.contains('='));
    let mut chosen = Vec::new();
    for (id, _) in ids {
        if has_picks && id.database.is_some() && id.find_in(all).is_err() {
            return Err(wrong_call(format!(
                "the id {id} is not of a database that --database picks"
            )));
        }
        if id.database.is_some() || !all.is_empty() {
            chosen.push(id.find_in(all)?.name());
        }
    }
    let is_chosen = |database: &&Database| chosen.contains(&database.name());
    let chosen: Vec<_> = all.iter().filter(is_chosen).cloned().collect();
    match &chosen[..] {
        [first, second, ..] if ids.iter().any(|(_, is_listed)| !is_listed) => {
            Err(wrong_call(format!(
                "these ids must be of one database, not of {} and {}",
                first.name(),
                second.name()
            )))
        }
        _ => Ok(chosen),
    }
}
