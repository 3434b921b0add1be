//! Run by `files.py` inside a sandbox, as `roundtrip FILE ROUNDS`. Prints the median seconds of an
//! `fs.read`, and of the same bytes going both ways over a bare socketpair.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;
use std::{env, thread};

/// Calls in a row, so that each side is measured warm.
const BURST: u32 = 100;

fn call(stream: &mut BufReader<UnixStream>, request: &str, reply: &mut Vec<u8>) -> io::Result<()> {
    reply.clear();
    stream.get_mut().write_all(request.as_bytes())?;
    stream.read_until(b'\n', reply).map(drop)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, file, rounds] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: roundtrip FILE ROUNDS".into());
    };
    let request =
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"fs.read","params":{{"path":"{file}"}}}}"#)
            + "\n";
    let mut rpc = BufReader::new(UnixStream::connect(env::var("SANDBOX_RPC_SOCKET")?)?);
    let mut reply = Vec::new();
    call(&mut rpc, &request, &mut reply)?;
    assert!(reply.len() > 4096, "{}", String::from_utf8_lossy(&reply));

    let ((near, far), canned) = (UnixStream::pair()?, reply.clone());
    thread::spawn(move || BufReader::new(&far).lines().try_for_each(|_| (&far).write_all(&canned)));
    let mut sides = [(rpc, Vec::new()), (BufReader::new(near), Vec::new())];
    for _ in 0..rounds.parse()? {
        for (stream, times) in &mut sides {
            let start = Instant::now();
            (0..BURST).try_for_each(|_| call(stream, &request, &mut reply))?;
            times.push(start.elapsed() / BURST);
        }
    }
    for (_, mut times) in sides {
        times.sort();
        println!("{}", times[times.len() / 2].as_secs_f64());
    }
    Ok(())
}
