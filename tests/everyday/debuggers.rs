//! Sanitizers, gdb and strace.

use crate::common::{lacks, landlock_abi, not_applicable};
use crate::pair::Pair;

const PROGRAM: &str = r#"
    put app.c '#include <pthread.h>' '#include <stdio.h>' '#include <stdlib.h>' \
        'int answer = 1;' 'void *work(void *leaks) { return leaks ? malloc(99) : 0; }' \
        'int main(int count, char **words) {' 'pthread_t thread;' \
        'pthread_create(&thread, 0, work, words[1]); pthread_join(thread, 0);' \
        'for (int i = 0; i < 9 && count > 1; i++) work(words[1]);' \
        'printf("answer %d\n", answer); fflush(stdout); }'
    save Source"#;

#[test]
fn sanitizers_pass_a_clean_program_and_find_a_leak() {
    if lacks(&["cc", "setarch"]) {
        return;
    }
    if landlock_abi() < 2 {
        return not_applicable("the leak check attaches, which takes a Landlock domain");
    }
    // Older sanitizers fail at random where addresses are spread widely.
    let script = "for kind in thread undefined address; do
            cc -fsanitize=$kind app.c -o app; setarch -R ./app
        done
        (setarch -R ./app leak 2>&1 || true) | grep -o 'detected memory leaks'; rm app";
    let output = Pair::new(PROGRAM).run(script).same();
    assert_eq!(output, "answer 1\n".repeat(3) + "detected memory leaks\n");
}

#[test]
fn gdb_stops_a_program_and_changes_it() {
    if lacks(&["cc", "gdb"]) {
        return;
    }
    let script = "cc -g app.c -o app
        gdb -nx -batch -ex 'break work' -ex run -ex 'set var answer = 42' -ex 'print &answer' \
            -ex continue ./app | grep answer; rm app";
    assert!(Pair::new(PROGRAM).run(script).same().ends_with("answer 42\n"));
}

#[test]
fn strace_follows_children_and_reads_their_memory() {
    if lacks(&["strace"]) {
        return;
    }
    let script = "strace -f -e trace=%file sh -c 'cat README.md; chmod 600 README.md' 2>&1 |
        grep -o '\"README.md\", [O0][_A-Z0-9]*'";
    assert_eq!(Pair::new("").run(script).same(), "\"README.md\", O_RDONLY\n\"README.md\", 0600\n");
}
