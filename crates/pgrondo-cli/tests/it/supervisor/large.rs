//! Args and results that count against the byte budget.

use super::{Site, exits, stop};

fn text(letter: char, megabytes: usize) -> String {
    format!("\"{}\"", String::from(letter).repeat(megabytes << 20))
}

#[tokio::test]
async fn jobs_whose_args_pass_the_budget_still_run_side_by_side() {
    let site = Site::new().await;
    let enqueue = "SELECT count(pgrondo.enqueue('hold', jsonb_build_object('text', repeat('x', 12 << 20)))) \
                   FROM generate_series(1, 4)";
    site.value(enqueue).await;
    let supervisor = site.python("-c 4 --jobs-per-child 4");
    site.lines("holding", 4).await;
    site.write("go", "");
    stop(supervisor).await;
}

#[tokio::test]
async fn large_results_pass_a_child_that_stalls_in_the_middle_of_one() {
    let site = Site::new().await;
    let supervisor = site.python("-c 3 --min-children 3");
    let paused = site.enqueue("pause", "{}", "{}").await;
    site.lines("paused", 1).await;
    let mut echoes = Vec::new();
    for args in ['a', 'b', 'c'].map(|letter| text(letter, 2)) {
        echoes.push((site.enqueue("echo", &args, "{}").await, args));
    }
    for (id, args) in echoes {
        assert!(site.ends(id, "completed", 1).await.result == args);
    }
    site.write("go", "");
    assert_eq!(
        site.ends(paused, "completed", 1).await.result.len(),
        2_000_002
    );
    stop(supervisor).await;
}

#[tokio::test]
async fn a_command_reads_large_args_whole() {
    let site = Site::new().await;
    let args = text('a', 1);
    let id = site.enqueue("any", &args, "{}").await;
    exits(site.exec("--until-empty", "wc -c")).await;
    let count = site.ends(id, "completed", 1).await.json();
    assert_eq!(count.as_str().unwrap().trim(), (args.len() + 1).to_string());
}
