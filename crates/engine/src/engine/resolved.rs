//! A plan, with the compiler, the device and the journal that this machine has for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use tuner_core::device::Device;
use tuner_core::digest::digest_of;
use tuner_core::key::{Environment, METHOD_VERSION, PortableKey};
use tuner_core::plan::Plan;
use tuner_core::record::Header;
use tuner_core::trial::Binary;
use tuner_sys::sync::lock;

use crate::artifacts::Provenance;
use crate::backend::{LocalDevice, Toolchain};
use crate::compile::Source;
use crate::compile::choose::ChosenCompiler;
use crate::error::{Error, Result};
use crate::measure::Subject;
use crate::session::{Session, TuneRequest};
use crate::store::journal::Journal;

/// A plan, and what this machine has for it.
pub struct ResolvedPlan {
    /// The plan.
    pub plan: Arc<Plan>,
    /// Its portable key.
    pub key: PortableKey,
    /// Its compiler, or what to install. A command or a transfer needs none.
    pub compiler: Result<Option<ChosenCompiler>>,
    /// The device to tune on, or why there is none.
    pub device: Result<LocalDevice>,
    /// The journal of that compiler and device, if it lacks neither.
    pub journal: Option<Journal>,
}

impl ResolvedPlan {
    /// A kernel's source with its compiler, if there is one.
    pub fn source(&self) -> Option<&Source> {
        Some(&self.compiler.as_ref().ok()?.as_ref()?.source)
    }

    /// Fails with [`Error::Spec`] if there are compilers, and none compiles the default.
    pub fn check_default(&self) -> Result {
        match &self.compiler {
            Err(mistake @ Error::Spec(_)) => Err(mistake.clone()),
            _ => Ok(()),
        }
    }

    /// What to measure and where, or why nothing can be measured here.
    pub fn measurable(&self) -> Result<(Subject, LocalDevice)> {
        let local = match (&self.compiler, &self.device) {
            (Ok(_), Ok(local)) => local.clone(),
            (Err(why), Ok(_)) | (Ok(_), Err(why)) => return Err(why.clone()),
            (Err(why), Err(same)) if why.to_string() == same.to_string() => return Err(why.clone()),
            (Err(no_compiler), Err(no_device)) => {
                return Err(Error::Unavailable(format!(
                    "{no_device}, and {no_compiler}"
                )));
            }
        };
        let subject = Subject {
            plan: self.plan.clone(),
            source: self.source().cloned(),
            device: local.model.clone(),
        };
        Ok((subject, local))
    }

    /// The machine's part of the key, for this machine's compiler and `device`.
    pub fn environment(&self, device: &Device) -> Option<Environment> {
        let chosen = self.compiler.as_ref().ok()?.as_ref();
        Some(self.environment_with(chosen.map(|it| &*it.source.toolchain), device))
    }

    fn environment_with(&self, toolchain: Option<&Toolchain>, device: &Device) -> Environment {
        let (compiler, system_headers) = match toolchain {
            Some(toolchain) => {
                let code = &self.plan.kernel().code;
                let headers = format!("{} {}", toolchain.system_headers, code.external_headers);
                (toolchain.identity.clone(), headers.trim().into())
            }
            None => (Binary::NONE.into(), String::new()),
        };
        Environment {
            compiler,
            system_headers,
            device: device.clone(),
            method: METHOD_VERSION,
            revision: String::new(),
            headers: Vec::new(),
        }
    }

    /// A digest of the outside headers that its compiles have read so far, but for the system's.
    pub(super) fn outside_headers(&self) -> Option<String> {
        let list = lock(&self.source()?.headers);
        let files: BTreeSet<_> = list.iter().flat_map(|read| &read.files).collect();
        (!files.is_empty()).then(|| digest_of(&files))
    }

    /// Whether `request` needs anything measured that can be measured here.
    pub fn has_work(&self, request: &TuneRequest) -> bool {
        self.session(request)
            .is_some_and(|(session, journal)| session.has_work(journal))
    }

    /// See [`Session::needs_more_time`].
    pub fn needs_more_time(&self, request: &TuneRequest) -> bool {
        self.session(request)
            .is_some_and(|(session, journal)| session.needs_more_time(journal))
    }

    fn session<'a>(&'a self, request: &'a TuneRequest) -> Option<(Session<'a>, &'a Journal)> {
        let session = Session {
            plan: &self.plan,
            device: &self.device.as_ref().ok()?.model,
            request,
        };
        Some((session, self.journal.as_ref()?))
    }

    /// `current`, unless this machine's compiler differs from the one in `header`.
    pub fn provenance(&self, header: &Header, current: Provenance) -> Provenance {
        let then = &header.environment;
        let mut fallback = self.compiler.iter().flatten().flat_map(|it| &it.fallback);
        let now = match fallback.find(|it| it.identity == then.compiler) {
            Some(fallback) => Some(self.environment_with(Some(fallback), &then.device)),
            None => self.environment(&then.device),
        };
        match now.map(|now| then.changes(&now)) {
            Some(changes) if !changes.is_empty() => Provenance::Stale(changes.join("; ")),
            _ => current,
        }
    }
}
