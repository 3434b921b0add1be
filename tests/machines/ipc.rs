//! System V IPC in `basic` isolation.

use crate::basic_abis;
use crate::common::{Fixture, Run, lacks};

/// `get(key, flags)` gives the ids of a segment, a set of semaphores and a queue.
const PRELUDE: &str = "
import ctypes, errno, os, struct, subprocess, sys
libc = ctypes.CDLL(None, use_errno=True); libc.shmat.restype = ctypes.c_long
CREATE, NEW, REMOVE, STAT, room = 0o1600, 0o3600, 0, 2, ctypes.create_string_buffer(999)
key = 0x5b000000 + os.getpid()
get = lambda key, flags: (libc.shmget(key, 99, flags), libc.semget(key, 1, flags), libc.msgget(key, flags))
control = lambda ids, command: [libc.shmctl(ids[0], command, room), libc.semctl(ids[1], 0, command, room), libc.msgctl(ids[2], command, room)]
";

fn fixture(code: &str) -> Option<Fixture> {
    let fixture = Fixture::new();
    fixture.write("ipc.py", format!("{PRELUDE}{code}"));
    (!lacks(&["python3"])).then_some(fixture)
}

#[test]
fn processes_of_one_run_share_memory_semaphores_and_queues() {
    let code = "
assert get(key, 0) == (-1, -1, -1) and ctypes.get_errno() == errno.ENOENT
memory, semaphores, queue = ids = get(key, NEW)
assert get(key, NEW) == (-1, -1, -1) and ctypes.get_errno() == errno.EEXIST
if os.fork() == 0:
    assert get(key, 0) == get(key, CREATE) == ids
    ctypes.memmove(libc.shmat(memory, None, 0), b'shared', 6)
    libc.msgsnd(queue, struct.pack('l', 1) + b'sent', 4, 0)
    os._exit(libc.semop(semaphores, struct.pack('Hhh', 0, 1, 0), 1))
assert os.wait()[1] == 0
assert libc.semop(semaphores, struct.pack('Hhh', 0, -1, 0o4000), 1) == 0
assert libc.msgrcv(queue, room, 9, 0, 0o4000) == 4 and room[8:12] == b'sent'
libc.shmat(memory, None, 0)
assert control(ids, STAT) == control(ids, REMOVE) == [0, 0, 0] and get(key, 0) == (-1, -1, -1)
assert ctypes.string_at(libc.shmat(memory, None, 0)) == b'shared'
for _ in range(400): assert control(get(0, CREATE), REMOVE) == [0, 0, 0]";
    let Some(fixture) = fixture(code) else { return };
    fixture.host("python3 ipc.py").ok();
    for abi in basic_abis() {
        fixture.basic(abi).args(["python3", "ipc.py"]).outcome().ok();
    }
}

#[test]
fn the_hosts_objects_are_out_of_reach_and_the_runs_end_with_it() {
    let code = "
if sys.argv[1] == 'try':
    key, *ids = map(int, sys.argv[2:])
    results = [*get(key, 0), *control(ids, STAT), libc.shmat(ids[0], None, 0),
        libc.semop(ids[1], struct.pack('Hhh', 0, 1, 0), 1), libc.msgsnd(ids[2], struct.pack('l', 1), 0, 0),
        libc.shmctl(ids[0] % 32768, 13, room)]
    print(sum(it != -1 for it in results), *get(key, CREATE), *get(0, CREATE))
else:
    ids = get(key, NEW)
    try: output = subprocess.check_output([*sys.argv[1:], 'python3', 'ipc.py', 'try', str(key), *map(str, ids)])
    finally: assert control(ids, REMOVE) == [0, 0, 0]
    reached, *made = map(int, output.split())
    assert -1 not in made
    print(reached, tuple(made[:3]) == ids, (control(made[:3], REMOVE) + control(made[3:], REMOVE)).count(0))";
    let Some(fixture) = fixture(code) else { return };
    assert_eq!(fixture.host("python3 ipc.py env").ok(), "10 True 3\n");
    for abi in basic_abis() {
        let run = format!("env SANDBOX_LANDLOCK_ABI={abi} sandbox run --isolation basic");
        assert_eq!(fixture.host(&format!("python3 ipc.py {run}")).ok(), "0 False 0\n");
    }
}
