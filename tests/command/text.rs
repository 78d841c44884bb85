//! A line stays text: it never becomes code, an option or a control sequence.

use crate::rig::{Folder, run};

const AWKWARD: &str = "a  b\n$(touch made); `touch made`\n'q\" \\ * ~\n{} {#} {1}\n\x1b[2J\tx\n";

#[test]
fn a_line_is_one_argument_and_is_never_expanded() {
    let folder = Folder::new();
    for command in [
        "$T -- printf '%s\\n'",
        "$T printf '%s\\n' {}",
        "$T --shell 'printf \"%s\\n\" \"${1}\"'",
        "$T -- sh -c 'printf \"%s\\n\" \"$1\"' sh {}",
    ] {
        folder.run(command, AWKWARD).exits(0).prints(AWKWARD);
    }
    assert!(!folder.path("made").exists());
}

#[test]
fn placeholders_may_stand_inside_arguments_and_json() {
    run("$T -- echo '{\"id\":{},\"n\":{#}}' 'x{}{2}'", "7\n\n8\n")
        .exits(0)
        .prints("{\"id\":7,\"n\":1} x7{2}\n{\"id\":8,\"n\":2} x8{2}\n");
    run("$T -- echo {#}", "a\n").exits(0).prints("1 a\n");
}

#[test]
fn a_line_that_would_be_code_is_refused_with_the_safe_spelling() {
    for command in [
        "-- sh -c 'echo {}'",
        "-- /bin/bash -euo pipefail -c 'echo {}'",
        "-- env A=1 bash -lc -- 'echo {}'",
        "-- su nobody --command='echo {}'",
        "-- python3.12 -c 'print({})'",
        "-- perl -we 'print {}'",
        "-- sh -c",
        "--shell 'echo {}'",
        "--colsep , --shell 'echo {2}'",
        "--colsep , --header -- sh -c 'echo {id}'",
    ] {
        run(&format!("$T {command}"), "id\n1\n").refuses("--shell 'echo \"$1\"'");
    }
}

#[test]
fn a_script_file_may_take_the_line_after_its_own_options() {
    let folder = Folder::new();
    folder.write("job", "echo \"$2\"");
    folder.run("$T -- sh job -c {}", "a\n").exits(0).prints("a\n");
    folder.run("$T --colsep , --shell 'echo ${2} {#}'", "a,b\n").exits(0).prints("b 1\n");
}

#[test]
fn a_line_that_would_be_an_option_fails_alone() {
    for command in ["$T -- echo", "$T -- echo {}", "$T --colsep , -- echo {1}"] {
        run(command, "-n\nb\n").exits(123).prints("b\n").says("--allow-options");
    }
}

#[test]
fn a_leading_dash_passes_where_it_is_harmless_or_allowed() {
    run("$T -- printf -- '%s.'", "-n\n").exits(0).prints("-n.");
    run("$T -- printf %s ./{} -{}", "-n\n").exits(0).prints("./-n--n");
    run("$T --allow-options -- printf %s", "-n\n").exits(0).prints("-n");
    run("$T --shell 'printf %s \"$1\"'", "-n\n").exits(0).prints("-n");
}

#[test]
fn messages_escape_control_characters() {
    let ended = run("$T -- false", b"\x1b[2J\xc2\x9b\xff\n").exits(123);
    ended.says(r#"line 1 "\x1b[2J\xc2\x9b\xff": exit status 1"#);
}

#[test]
fn a_dry_run_prints_commands_that_a_shell_reads_back_and_touches_nothing() {
    let folder = Folder::new();
    let dry = "tickgate -r 1/day -q --dry-run --joblog log --failed failed --";
    let ended = folder.run(&format!("{dry} touch made"), "a b\n\x1b'\n");
    ended.exits(0).prints("touch made 'a b'\ntouch made $'\\x1b\\''\n");
    folder.run(&format!("{dry} printf '%s\\n' | bash"), AWKWARD).exits(0).prints(AWKWARD);
    assert!(["made", "log", "failed"].iter().all(|name| !folder.path(name).exists()));
}
