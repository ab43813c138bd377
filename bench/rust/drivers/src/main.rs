//! The drivers of pgrondo, the floor and pgmq. awa has its own program, as it is slow to compile.

mod connection;
mod floor;
mod pgmq;
mod pgrondo;

use anyhow::{Result, bail};
use bench_protocol::{Setup, serve};

fn main() -> Result<()> {
    let setup = Setup::from_args()?;
    match setup.system.as_str() {
        "pgrondo" => serve(&setup, pgrondo::Pgrondo::new(setup.clone())),
        "floor" => serve(&setup, floor::Floor::new(setup.clone())),
        "pgmq" => serve(&setup, pgmq::Pgmq::new(setup.clone())),
        other => bail!("there is no driver for {other}"),
    }
}
