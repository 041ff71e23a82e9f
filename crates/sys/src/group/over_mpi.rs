//! MPI as the transport of groups and of shared searches.

use std::io;
use std::time::{Duration, Instant};

use mpi::datatype::PartitionMut;
use mpi::traits::{Communicator, CommunicatorCollectives};

use super::Group;

impl<C: Communicator + ?Sized> Group for C {
    fn rank(&self) -> usize {
        Communicator::rank(self) as usize
    }

    fn size(&self) -> usize {
        Communicator::size(self) as usize
    }

    fn all_gather(&self, bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let len = mpi::Count::try_from(bytes.len()).map_err(io::Error::other)?;
        let mut lens: Vec<mpi::Count> = vec![0; self.target_size() as usize];
        mpi::request::scope(|scope| {
            let mut request = self.immediate_all_gather_into(scope, &len, &mut lens[..]);
            let start = Instant::now();
            while let Err(pending) = request.test() {
                request = pending;
                pause(start);
            }
        });
        let mut starts = Vec::new();
        let mut total: mpi::Count = 0;
        for &len in &lens {
            starts.push(total);
            total = total.checked_add(len).ok_or(io::ErrorKind::OutOfMemory)?;
        }
        let mut all = vec![0u8; total as usize];
        let mut parts = PartitionMut::new(&mut all[..], &lens[..], &starts[..]);
        self.all_gather_varcount_into(bytes, &mut parts);
        let part = |(&start, &len): (&mpi::Count, &mpi::Count)| {
            all[start as usize..][..len as usize].to_vec()
        };
        Ok(starts.iter().zip(&lens).map(part).collect())
    }
}

/// Sleeps briefly in a wait that began at `start`. MPI's own waits spin, on cores that compilers
/// and host kernels need.
fn pause(start: Instant) {
    std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(1)));
}

impl<C: Communicator> super::PointToPoint for C {
    fn send(&self, rank: usize, bytes: &[u8]) {
        mpi::traits::Destination::send(&self.process_at_rank(rank as mpi::Rank), bytes);
    }

    fn poll(&self) -> Option<(usize, Vec<u8>)> {
        use mpi::traits::{MatchedReceiveVec, Source};
        let (bytes, status) = self
            .any_process()
            .immediate_matched_probe()?
            .matched_receive_vec();
        Some((status.source_rank() as usize, bytes))
    }
}
