//! Compilers and build tools.

use crate::common::lacks;
use crate::pair::Pair;

const C_PROJECT: &str = r#"
    put src/greet.h 'const char *greet(void);'
    put src/greet.c '#include "greet.h"' 'const char *greet(void) { return "hello"; }'
    put src/main.c '#include <stdio.h>' '#include "greet.h"' 'int main(void) { puts(greet()); }'
    put Makefile 'app: src/main.o src/greet.o ; $(CC) -o $@ $^' 'clean: ; $(RM) app src/*.o' \
        'install: app ; install -Dm755 app $(DESTDIR)/usr/bin/app'
    put CMakeLists.txt 'cmake_minimum_required(VERSION 3.20)' 'project(app C)' 'enable_testing()' \
        'add_library(greet SHARED src/greet.c)' 'add_executable(app src/main.c)' \
        'target_link_libraries(app greet)' 'add_test(NAME runs COMMAND app)'
    save Sources"#;

#[test]
fn make_builds_in_parallel_and_installs_into_a_staging_directory() {
    if lacks(&["cc", "make"]) {
        return;
    }
    let script = "make -sj4; ./app; make -s install DESTDIR=stage; make -s clean";
    assert_eq!(Pair::new(C_PROJECT).run(script).same(), "hello\n");
}

#[test]
fn make_builds_only_what_changed_whichever_side_built_last() {
    if lacks(&["cc", "make"]) {
        return;
    }
    let pair = Pair::new(&format!("{C_PROJECT}; touch -d '1 hour ago' src/*; make -s"));
    let built = pair.run("make -q; touch -d '2 hours ago' src/greet.o; make").same();
    assert!(built.contains("greet.c") && !built.contains("main.c"), "{built}");
    pair.user("make -q");
}

#[test]
fn cmake_and_ninja_configure_build_and_test() {
    if lacks(&["cc", "cmake", "ninja"]) {
        return;
    }
    let pair = Pair::new(C_PROJECT).volatile(&[
        ".ninja_",
        "/CMakeConfigureLog",
        "/CMakeOutput",
        "/Testing/",
        "build/app",
    ]);
    let script =
        "cmake -GNinja -B build >&2; ninja -C build >&2; ctest --test-dir build >&2; build/app";
    assert_eq!(pair.run(script).same(), "hello\n");
    assert!(pair.user("ninja -C build").contains("no work to do"));
}

#[test]
fn gcc_builds_libraries_and_measures_coverage() {
    if lacks(&["gcc", "gcov", "ar"]) {
        return;
    }
    let script = "
        gcc -fPIC -c src/greet.c; ar rcs libgreet.a greet.o; gcc -shared -o libgreet.so.1 greet.o
        ln -s libgreet.so.1 libgreet.so
        gcc --coverage -c src/main.c; gcc --coverage -o app main.o -L. -lgreet -Wl,-rpath,'$ORIGIN'
        ./app; gcov main.o; rm app main.o";
    let output = Pair::new(C_PROJECT).volatile(&[".gcda", ".gcno"]).run(script).same();
    assert!(output.contains("100.00%"), "{output}");
}

#[test]
fn a_failed_build_reports_the_same_error() {
    if lacks(&["cc", "make"]) {
        return;
    }
    let script = "echo 'int broken(' >> src/main.c; make 2>&1 || echo status $?";
    assert!(Pair::new(C_PROJECT).run(script).same().ends_with("status 2\n"));
}

#[test]
fn npm_runs_scripts_with_their_hooks() {
    if lacks(&["node", "npm"]) {
        return;
    }
    let pair = Pair::new(
        r#"put package.json '{ "name": "app", "version": "1.2.3", "scripts": {' \
            '"prebuild": "mkdir -p dist", "build": "node build.js", "postbuild": "cat dist/out" } }'
        put build.js 'require("fs").writeFileSync("dist/out", process.env.npm_package_version)'"#,
    );
    assert_eq!(pair.run("npm run --silent build").same(), "1.2.3");
}

#[test]
#[ignore = "needs .ci/everyday"]
fn tsc_checks_and_esbuild_bundles() {
    let pair = Pair::new(
        r#"put src/sum.ts 'export const sum = (a: number, b: number) => a + b'
        put src/main.ts 'import { sum } from "./sum"' 'declare const console: any' 'console.log(sum(1, 2))'
        put tsconfig.json '{ "include": ["src"], "compilerOptions": { "outDir": "lib", "types": [],' \
            '"lib": ["es5"], "skipLibCheck": true, "incremental": true, "declaration": true } }'"#,
    );
    let script = "PATH=node_modules/.bin:$PATH; tsc
        esbuild src/main.ts --bundle --sourcemap --outdir=dist; node dist/main.js";
    assert_eq!(pair.with_node_modules().run(script).same(), "3\n");
}

#[test]
fn a_script_reshapes_the_tree_with_the_usual_tools() {
    if lacks(&["patch"]) {
        return;
    }
    let script = r#"
        grep -rl greet src | sort | xargs sed -i s/greet/welcome/g
        mkdir -p lib/core; git mv src/greet.c lib/core/welcome.c; mv src app
        patch=$(mktemp); fails diff -u <(echo '# Project') <(echo '# Renamed') > "$patch"
        patch README.md "$patch"; mkfifo pipe; (echo through > pipe) & cat pipe; wait
        flock lock -c 'echo locked'; (umask 077; put private mine); save Reshape"#;
    Pair::new(C_PROJECT).run(script).same();
}
