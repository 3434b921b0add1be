//! Runs several sandboxes at once from threads: `cargo run --example run`.

use std::time::Duration;

fn main() -> std::io::Result<()> {
    // With this the example is its own launcher, and needs no `sandbox` binary.
    sandbox::init();

    let scripts = ["ls Cargo.toml", "touch new-file", "ls ~/.ssh", "echo $GREETING"];
    let run = |script| {
        sandbox::Command::new("sh")
            .args(["-c", script])
            .policy("read-only")
            .env("GREETING", "hello")
            .timeout(Duration::from_secs(10))
            .output()
    };
    let threads = scripts.map(|script| std::thread::spawn(move || run(script)));
    for (script, thread) in scripts.into_iter().zip(threads) {
        let output = thread.join().expect("the thread does not panic")?;
        let text = sandbox::text::plain_lines([output.stdout, output.stderr].concat());
        print!("$ {script}\n{text}");
    }
    Ok(())
}
