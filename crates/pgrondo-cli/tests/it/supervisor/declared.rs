//! Schedules and subscriptions that follow the file and the code.

use nix::sys::signal::Signal;

use super::{Site, stop};
use crate::program::signal;

const NAMES: &str = "SELECT string_agg(name, ' ' ORDER BY name) FROM \
    (SELECT name FROM pgrondo.schedules UNION ALL SELECT name FROM pgrondo.topic_subscriptions) n";

fn items(name: &str) -> String {
    format!(
        "[schedules.{name}]\nspec = '@yearly'\nkind = 'k'\njitter = '1m'\n\
         [subscriptions.on-{name}]\ntopic = 'order.*'\nkind = 'k'\n"
    )
}

#[tokio::test]
async fn what_leaves_the_file_goes_at_a_reload_and_with_an_apps_name_at_a_start_too() {
    let site = Site::new().await;
    site.write("pgrondo.toml", &items("a"));
    let supervisor = site.start("--upkeep-only", &[]);
    site.sees(NAMES, "a on-a").await;
    site.write("pgrondo.toml", &format!("app = 'shop'\n{}", items("b")));
    signal(&supervisor, Signal::SIGHUP);
    site.sees(NAMES, "b on-b").await;
    stop(supervisor).await;
    site.write("pgrondo.toml", &format!("app = 'shop'\n{}", items("c")));
    let supervisor = site.start("--upkeep-only", &[]);
    site.sees(NAMES, "c on-c").await;
    stop(supervisor).await;
}

#[tokio::test]
async fn the_pools_of_one_app_declare_together_and_a_late_one_loses_nothing() {
    let site = Site::new().await;
    let pool = |pool: &str, name: &str| {
        let hello = format!(
            r#"{{"app": "shop", "subscriptions": [{{"name": "{name}", "topic": "t", "kind": "k"}}]}}"#
        );
        site.write(&format!("{pool}.json"), &hello);
        format!(
            "[pools.{pool}]\nqueues = ['{pool}']\ncommand = '''until [ -e {pool}.go ]; do sleep 0.01; done; \
             exec python3 child.py \"$(cat {pool}.json)\"'''\n"
        )
    };
    site.write("pgrondo.toml", &(pool("x", "a") + &pool("y", "b")));
    site.write("x.go", "");
    site.write("y.go", "");
    let supervisor = site.start("", &[]);
    site.sees("SELECT count(*) FROM pgrondo.declared_name", "2")
        .await;
    stop(supervisor).await;

    pool("x", "c");
    std::fs::remove_file(site.path().join("y.go")).unwrap();
    let supervisor = site.start("", &[]);
    site.sees(NAMES, "a b c").await;
    site.write("y.go", "");
    site.sees(NAMES, "b c").await;
    stop(supervisor).await;
}

#[tokio::test]
async fn a_reload_removes_nothing_until_every_item_is_good() {
    let app = "app = 'shop'\n";
    for (before, after) in [("", ""), (app, app), ("", app)] {
        let site = Site::new().await;
        site.write("pgrondo.toml", &format!("{before}{}", items("a")));
        let supervisor = site.start("--upkeep-only", &[]);
        site.sees(NAMES, "a on-a").await;
        let mut reloads = 0;
        let mut reload = async |text: &str| {
            site.write("pgrondo.toml", &format!("{after}{text}"));
            signal(&supervisor, Signal::SIGHUP);
            reloads += 1;
            site.logs_times(reloads, "reloading").await;
        };
        let bad = |name| items(name).replace("@yearly", "0 25 * * *");
        // Versions are saved in order, so the last one's error shows that the repeat is done.
        for name in ["b", "b", "c"] {
            reload(&bad(name)).await;
        }
        site.logs("schedule c: ").await;
        assert_eq!(site.value(NAMES).await, "a on-a on-b on-c");
        reload(&items("c")).await;
        site.sees(NAMES, "c on-c").await;
        stop(supervisor).await;
    }
}
