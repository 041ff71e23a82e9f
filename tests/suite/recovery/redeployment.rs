//! A program whose executable is replaced or removed while it runs.

use std::os::unix::fs::PermissionsExt;

use super::{BEST, HOST, Install, linger};

#[test]
fn it_retunes_in_workers_of_its_own_version() {
    for is_replaced in [true, false] {
        let install = Install::of(&HOST);
        let path = HOST.scratch("deployed");
        std::fs::hard_link(HOST.program().get_program(), &path).unwrap();
        let mut program = install.here(HOST.command(&path));
        program.args(["n=333", "pause", "retune", "choice"]);
        let program = linger(program);

        std::fs::remove_file(&path).unwrap();
        if is_replaced {
            std::fs::write(&path, "#!/bin/sh\nexit 1\n").unwrap();
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let output = program.wait_with_output().unwrap();
        _ = std::fs::remove_file(&path);
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(stdout.contains(&format!("a: {BEST}")), "{output:?}");
    }
}
