use crate::program::Sandbox;

#[tokio::test]
async fn every_command_has_examples_and_is_completed() {
    let sandbox = Sandbox::new();
    let completions = sandbox.run(&["completions", "fish"]).await.ok();
    let mut calls = vec![Vec::<String>::new()];
    while let Some(call) = calls.pop() {
        let words: Vec<_> = call.iter().map(String::as_str).chain(["--help"]).collect();
        let help = sandbox.run(&words).await.ok();
        assert!(help.contains("Examples:"), "{call:?}");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        for line in listed
            .take_while(|line| !line.is_empty())
            .filter(|line| !line.starts_with("   "))
        {
            let name = line.split_whitespace().next().unwrap();
            assert!(completions.contains(&format!("-a \"{name}\"")), "{name}");
            if name != "help" {
                calls.push([&call[..], &[name.to_owned()]].concat());
            }
        }
    }
}
