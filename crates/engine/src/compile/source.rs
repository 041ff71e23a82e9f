//! A kernel's source with one compiler: what names its compiles, and what they have read.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tuner_core::digest::digest_of;
use tuner_core::headers::HeadersRead;
use tuner_core::key::{METHOD_VERSION, PortableKey};
use tuner_core::plan::{Arg, Plan, Unit};
use tuner_sys::env::Variable;
use tuner_sys::sync::lock;

use super::inputs::Inputs;
use super::search::Search;
use crate::backend::Toolchain;
use crate::backends;

/// A kernel's source with one compiler.
#[derive(Clone)]
pub struct Source {
    /// The kernel.
    pub plan: Arc<Plan>,
    /// The compiler.
    pub toolchain: Arc<Toolchain>,
    /// Enough of this process's compiles to cover all the headers that they have read.
    pub headers: Arc<Mutex<Vec<HeadersRead>>>,
    /// The inputs of those compiles, each once.
    inputs: Arc<Mutex<Vec<Arc<Inputs>>>>,
    /// The default entries of all the plans with this source.
    pub(super) neighbours: Arc<[String]>,
    /// Where its compiles look for files.
    pub(super) search: Arc<Search>,
    /// A digest of everything in the plan and the toolchain that affects a binary.
    digest: String,
    /// The same, but for the arguments, in which the kernels of one file differ.
    pub(super) code_digest: String,
    /// The same for the support routines.
    support_digest: String,
}

impl Source {
    /// `plan`, whose key is `key`, with `toolchain`.
    pub(super) fn new(
        plan: Arc<Plan>,
        key: &PortableKey,
        toolchain: Toolchain,
        neighbours: Arc<[String]>,
    ) -> Self {
        let affects_binary = |name: &str| {
            name.starts_with("file ") || ["source", "include", "flags", "compile"].contains(&name)
        };
        let parts = key.0.iter().filter(|(name, _)| affects_binary(name));
        let parts: Vec<_> = parts.collect();
        // With `-march=native`, machines that share a cache must not share binaries.
        let is_native = |flag: &String| flag.contains("=native");
        let machine = (plan.possible_flags().iter().any(is_native)
            || is_native(&toolchain.identity))
        .then(|| backends::for_kernel(&plan).typical_device(&plan));
        let compiler_digest = digest_of(&(&toolchain.identity, &toolchain.system_headers, machine));
        let code = &plan.kernel().code;
        // These decide which file a name leads to. They are paths of this machine, so they are in no
        // journal's key.
        let variables = Variable::INCLUDE_PATHS.map(Variable::text);
        let toolkit = (plan.kernel().is_cuda)
            .then(|| Some(tuner_cuda::toolkit::include_folder()?.display().to_string()));
        let search = (variables, toolkit, &toolchain.command);
        let outside = (&code.external_headers, &code.outside);
        let code_digest = digest_of(&(parts, outside, &compiler_digest, search));
        // A compile sees the arguments' names and types, and nothing of the data in them.
        let args = plan.kernel().args.iter();
        let args = Vec::from_iter(args.map(|arg| (&arg.name, arg.value_type())));
        let mut digest = digest_of(&(&code_digest, args));
        if code.is_rust() {
            // rustc also sees what each buffer holds, and how it is passed.
            let buffers = plan.kernel().args.iter().filter_map(Arg::buffer);
            let types = Vec::from_iter(buffers.map(|it| {
                let access = (it.output.is_some(), it.optional, it.peers);
                (it.element, it.structs.as_ref().map(|it| &it.ty), access)
            }));
            digest = digest_of(&(digest, types, plan.kernel().is_cuda));
        }
        Self {
            digest,
            code_digest,
            neighbours,
            support_digest: digest_of(&(
                backends::for_kernel(&plan).support_source(&plan),
                &compiler_digest,
            )),
            search: Search::new(&plan, &toolchain).into(),
            plan,
            toolchain: Arc::new(toolchain),
            headers: Arc::default(),
            inputs: Arc::default(),
        }
    }

    /// Names the compile of `unit`, or of the support routines, for `target`.
    pub fn key(&self, unit: Option<&Unit>, target: &str) -> String {
        let version = (env!("CARGO_PKG_VERSION"), METHOD_VERSION);
        match unit {
            Some(unit) => digest_of(&(version, &self.digest, unit, target)),
            None => digest_of(&(version, &self.support_digest, target)),
        }
    }

    /// Names the compiles that may share work with that of `unit` for `target`, if any may. They differ
    /// only in the values of macros and in the arguments of a template.
    pub(super) fn family(&self, unit: &Unit, target: &str) -> Option<String> {
        let function = unit.entry.split('<').next();
        (backends::for_kernel(&self.plan).shares_work(&self.plan, unit))
            .then(|| digest_of(&(&self.digest, function, &unit.flags, &unit.part, target)))
    }

    /// Whether the two are one plan with one compiler.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.toolchain, &other.toolchain)
    }

    /// Whether the two have the same files, flags and compiler.
    pub(super) fn has_code_of(&self, other: &Self) -> bool {
        self.code_digest == other.code_digest
    }

    /// Whether the spec or the environment has the compiler search a folder outside the plan.
    pub fn searches_outside(&self) -> bool {
        !self.search.folders.is_empty()
    }

    /// The files that its compiles have read, and the paths at which they would have found others.
    pub fn watched(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let inputs = lock(&self.inputs);
        let files = inputs.iter().flat_map(|it| it.paths()).cloned();
        let absent = inputs.iter().flat_map(|it| &it.absent).cloned();
        (files.collect(), absent.collect())
    }

    /// Notes that the compile of `unit` for `target` has these `inputs`.
    pub(super) fn note(&self, unit: Option<&Unit>, target: &str, inputs: Option<&Arc<Inputs>>) {
        let mut known = lock(&self.inputs);
        if let Some((unit, inputs)) = unit.zip(inputs)
            && known.iter().all(|it| it.id != inputs.id)
        {
            known.push(inputs.clone());
            inputs.of(unit, target).add_to(&mut lock(&self.headers));
        }
    }

    /// The same source under other keys, so that what the cache holds is compiled a second time.
    pub(super) fn repeated(&self) -> Self {
        Self {
            digest: digest_of(&("repeated", &self.digest)),
            ..self.clone()
        }
    }
}
