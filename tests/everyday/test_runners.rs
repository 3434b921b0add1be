//! Test runners, and what the tests that they run commonly need.

use crate::common::lacks;
use crate::pair::Pair;

#[test]
fn pytest_fails_and_then_runs_only_what_failed() {
    if lacks(&["pytest"]) {
        return;
    }
    let pair = Pair::new(
        r#"put calc.py 'def double(n): return n + 2'
        put test_calc.py 'import os, calc' 'def test_double(): assert calc.double(3) == 6' \
            'def test_files(tmp_path): (tmp_path / "a").write_text("a"); (tmp_path / "a").chmod(0o600)' \
            'def test_output(capfd): os.system("echo hi"); assert capfd.readouterr().out == "hi\n"'"#,
    );
    let script = "brief() { pytest -q --tb=no \"$@\" | sed 's/ in [0-9.]*s.*//'; }
        fails brief; put calc.py 'def double(number): return number * 2'; brief --last-failed";
    let output = pair.run(script).same();
    assert!(output.contains("1 failed, 2 passed") && output.contains("\n1 passed"), "{output}");
}

#[test]
fn unittest_runs_tests_that_use_processes_sockets_and_temporary_files() {
    if lacks(&["python3"]) {
        return;
    }
    let pair = Pair::new(
        r#"put test_all.py 'import asyncio, shutil, socket, subprocess, tempfile, unittest' \
            'class All(unittest.TestCase):' \
            '  def test_copy(self):' \
            '    with tempfile.TemporaryDirectory() as to: shutil.copy2("README.md", to)' \
            '  def test_kill(self):' \
            '    with self.assertRaises(subprocess.TimeoutExpired): subprocess.run(["sleep", "60"], timeout=0.01)' \
            '  def test_loop(self): asyncio.run(asyncio.sleep(0))' \
            '  def test_socket(self):' \
            '    with tempfile.TemporaryDirectory() as at, socket.socket(socket.AF_UNIX) as a, socket.socket(socket.AF_UNIX) as b:' \
            '      a.bind(at + "/s"); a.listen(); b.connect(at + "/s")'"#,
    );
    let output = pair.run("python3 -m unittest -v 2>&1 | sed 's/ in [0-9.]*s$//'").same();
    assert!(output.contains("Ran 4 tests"), "{output}");
}

#[test]
fn python_spreads_work_over_processes() {
    if lacks(&["python3"]) {
        return;
    }
    let script = "python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]))'";
    assert_eq!(Pair::new("").run(script).same(), "[1, 2]\n");
}

#[test]
fn node_runs_its_own_tests() {
    if lacks(&["node"]) {
        return;
    }
    let pair = Pair::new(
        r#"put test/files.test.js 'const fs = require("fs"), { test } = require("node:test")' \
            'test("temporary", () => fs.rmdirSync(fs.mkdtempSync(require("os").tmpdir() + "/t")))' \
            'test("watch", (_, done) => { const w = fs.watch("README.md", () => { w.close(); done() })' \
            '  fs.appendFileSync("README.md", "more\n") })'
        put test/worker.test.js 'const { Worker } = require("worker_threads")' \
            'require("node:test")("worker", (_, done) => { new Worker("", { eval: true }).on("exit", done) })'"#,
    );
    let output = pair.run("node --test --test-reporter=tap | grep -E '^# (pass|fail)'").same();
    assert_eq!(output, "# pass 3\n# fail 0\n");
}

#[test]
#[ignore = "needs .ci/everyday"]
fn vitest_writes_a_snapshot() {
    let pair = Pair::new(
        r#"put package.json '{ "type": "module" }'
        put sum.test.ts 'import { expect, test } from "vitest"' 'test("sum", () => expect(1 + 2).toMatchSnapshot())'"#,
    );
    let script = "node_modules/.bin/vitest run >&2; cat __snapshots__/*";
    assert!(pair.with_node_modules().run(script).same().contains("`3`"));
}
