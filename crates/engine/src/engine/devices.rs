//! Finds this machine's devices. A worker does it, so that this process never starts a driver.

use std::time::Duration;

use tuner_core::plan::{Kind, Plan};

use super::Engine;
use crate::backend::LocalDevice;
use crate::error::{Error, Result};
use crate::measure::WorkerPool;
use crate::worker::{Reply, Request, Worker};

/// The devices of one backend.
pub(super) enum Devices {
    /// A worker is looking for them.
    Sought(Worker),
    /// That worker has started the driver, so it is kept to measure in.
    Found(Result<Vec<LocalDevice>>, Option<Worker>),
}

impl Engine {
    /// Starts a worker that lists the devices of `kind`, unless one was started before.
    pub(super) fn seek_devices(&mut self, kind: Kind) {
        self.devices
            .entry(kind)
            .or_insert_with(|| match Worker::spawn(&self.site) {
                Ok(mut worker) => {
                    worker.post(&Request::Devices(kind), &[]);
                    Devices::Sought(worker)
                }
                Err(why) => Devices::Found(Err(why), None),
            });
    }

    /// This machine's devices of one kind, or why there are none.
    pub fn local_devices(&mut self, kind: Kind) -> Result<Vec<LocalDevice>> {
        self.seek_devices(kind);
        let (found, worker) = match self.devices.remove(&kind).expect("it was just put there") {
            Devices::Found(found, worker) => (found, worker),
            Devices::Sought(mut worker) => match worker.wait(Duration::MAX, &|| false) {
                Ok((Reply::Devices(found), _)) => (Ok(found), Some(worker)),
                Err(why @ Error::Unavailable(_)) => (Err(why), None),
                other => {
                    let why = format!("the search for a device ended in {other:?}");
                    (Err(Error::Unavailable(why)), None)
                }
            },
        };
        self.devices
            .insert(kind, Devices::Found(found.clone(), worker));
        found
    }

    /// The device on which this process tunes `plan`.
    pub fn device_for(&mut self, plan: &Plan) -> Result<LocalDevice> {
        let mut found = self.local_devices(plan.kind())?;
        if let Some(only) = &self.only_device {
            found.retain(|local| local.model == *only);
        }
        let local = found.into_iter().cycle().nth(self.local_rank);
        let local = local.ok_or(Error::unavailable("no device was found"))?;
        let min_sm = plan.as_kernel().map_or(0, |kernel| kernel.code.min_sm);
        if local.model.sm < min_sm {
            return Err(Error::Unavailable(format!(
                "{} is older than `min_sm = {min_sm}`",
                local.model.name
            )));
        }
        Ok(local)
    }

    /// Has a worker start to open `local`, unless one has.
    pub(super) fn open_device(&mut self, kind: Kind, local: &LocalDevice) {
        self.pools.entry(kind).or_insert_with(|| {
            let started = match self.devices.get_mut(&kind) {
                Some(Devices::Found(_, worker)) => worker.take(),
                _ => None,
            };
            WorkerPool::new(kind, local.clone(), self.site.clone(), started)
        });
    }

    /// As [`Self::release_devices`], for a process that is about to end and need not wait for them.
    pub fn leave_devices(&mut self) {
        self.release_devices();
        self.pools.values_mut().for_each(WorkerPool::leave);
    }

    /// Ends the workers that hold devices. They take a while to go, which other work can hide.
    pub fn release_devices(&mut self) {
        self.compiler.forget(None);
        self.pools.values_mut().for_each(WorkerPool::stop);
        for devices in self.devices.values_mut() {
            if let Devices::Found(_, Some(worker)) = devices {
                worker.kill();
            }
        }
    }
}
