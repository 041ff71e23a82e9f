//! What a kernel needs to record its crashes, and to tune again at run time.

use std::path::Path;

use tuner_core::digest::digest_of;
use tuner_core::key::PortableKey;
use tuner_core::plan::{DataFile, Kind, Plan, Values};

use super::Kernel;
use super::layout::{Code, Writer};
use super::shared::Shared;
use super::text::string;

/// Why a build in the mode `off` has no winners.
pub(crate) const MODE_IS_OFF: &str = "the mode is `off`";

const METHODS: &str = "\
/// Tunes for `shapes` on this device, or for those in tuner.toml if there are none, and
/// switches to the winners. It continues from the cache, for about `budget` at most.
///
/// # Errors
/// If `main` does not start with `tuner_runtime::init()`, or nothing can be tuned here.
pub fn retune(&self, shapes: &[Shape], budget: rt::Duration) -> rt::Result<()> {
    self.0.retune(shapes, budget)?.wait()
}

/// As [`Self::retune`], but it returns at once. Launches continue meanwhile.
///
/// # Errors
/// If `main` does not start with `tuner_runtime::init()`.
pub fn retune_in_background(
    &self,
    shapes: &[Shape],
    budget: rt::Duration,
) -> rt::Result<rt::Retuning> {
    self.0.retune(shapes, budget)
}";

const GROUP_METHODS: &str = "\
/// Tunes for `shapes`, or for those in tuner.toml if there are none, and switches all ranks to
/// the winners. All ranks of the group that loaded it must call it together, while none
/// launches it. It continues from the caches, for about rank 0's `budget` at most.
///
/// # Errors
/// On all ranks, if one cannot tune, or has another spec or other `shapes`.
pub fn retune(
    &self,
    group: &impl rt::Group,
    shapes: &[Shape],
    budget: rt::Duration,
) -> rt::Result<()> {
    self.0.retune_in_group(group, shapes, budget)
}";

/// The methods of `Kernel`.
pub(super) fn methods(out: &mut Writer, in_group: bool) {
    let methods = if in_group { GROUP_METHODS } else { METHODS };
    out.gap();
    out.block("rt::if_tune!", |out| out.line(methods));
}

/// The items of `impl Spec`.
pub(super) fn items<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    let plan = kernel.plan;
    let key = string(&digest_of(&PortableKey::new(plan)));
    out.assign("const KEY: &'static str", key);
    if let Some(headers) = &kernel.artifacts.outside_headers {
        out.assign("const HEADERS: &'static str", string(headers));
    }
    let fields = Code::slice(plan.space.shape_fields.iter().map(|field| string(field)));
    out.assign("const SHAPE_FIELDS: &'static [&'static str]", fields);
    if plan.kind() == Kind::Host && may_start_threads(plan) {
        out.line("const HAS_THREADS: bool = true;");
    }
    out.gap();
    out.block("rt::if_tune!", |out| retuning(out, kernel, shared));
}

fn may_start_threads(plan: &Plan) -> bool {
    let signs = [
        "openmp",
        "pthread",
        "<thread>",
        "<threads.h>",
        "<future>",
        "thread::",
    ];
    let flags = plan.possible_flags();
    let mut texts = flags.iter().chain(plan.kernel().code.files.values());
    texts.any(|text| signs.iter().any(|sign| text.contains(sign)))
}

fn retuning<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    let (plan, artifacts) = (kernel.plan, kernel.artifacts);
    if artifacts.untuned_because.as_deref() == Some(MODE_IS_OFF) {
        let error = Code::call("rt::Plan::Err", [string("it was built in the mode `off`")]);
        return out.assign("const PLAN: rt::Plan", error);
    }
    if !artifacts.embed_source {
        return;
    }
    let json = Code::call("include_str!", [string(&plan_path(plan))]);
    out.assign("const PLAN: rt::Plan", Code::call("rt::Plan::Ok", [json]));
    let source = shared.source(&plan.name, &plan.kernel().code);
    out.assign("const FILES: rt::Files", format!("shared::{source}.files"));
    let include = |file: &mut DataFile| Code::call("include_bytes!", [string(&data_path(file))]);
    let data = Vec::from_iter(plan.clone().kernel_mut().data_files_mut().map(include));
    if !data.is_empty() {
        out.assign("const DATA: &'static [&'static [u8]]", Code::slice(data));
    }

    let sizes = (0..plan.space.shape_fields.len()).map(|index| format!("shape[{index}] as usize"));
    let values = plan.space.params.iter().enumerate().map(|(index, param)| {
        let code = format!("config[{index}]");
        match &param.values {
            Values::Ints(_) => code.into(),
            Values::Bools(_) => format!("{code} != 0").into(),
            Values::Strings(values) => Code::array(values.iter().map(|value| string(value)))
                .between("", &format!("[{code} as usize]")),
        }
    });
    let parameter = |name: &str, fields: &[String]| {
        format!("{}{name}: &[i64]", if fields.is_empty() { "_" } else { "" })
    };
    let parameters = [
        parameter("shape", &kernel.shape_fields),
        parameter("config", &kernel.config_fields),
    ];
    out.gap();
    out.block(
        Code::signature("fn from_codes", parameters, "Option<(Shape, Config)>"),
        |out| {
            let shape = Code::record("Shape", kernel.shape_fields.iter().zip(sizes));
            let config = Code::record("Config", kernel.config_fields.iter().zip(values));
            out.code(Code::call("", [shape, config]).between("Some(", ")"));
        },
    );
}

/// Where generated code expects a data file.
fn data_path(file: &DataFile) -> String {
    format!("data/{}-{}", file.digest, file.offset)
}

/// Where generated code expects the plan.
fn plan_path(plan: &Plan) -> String {
    format!("plans/{}.json", plan.id().replace("::", "/"))
}

/// Writes into `out_dir` what a program includes to re-tune: the plan, less its sources and this
/// machine's paths, and its data files, which lie under `root`. Those are linked and not copied,
/// since most programs never include them.
pub(crate) fn write_files(plan: &Plan, root: &Path, out_dir: &Path) -> std::io::Result<()> {
    let mut portable = plan.clone();
    for file in portable.kernel_mut().data_files_mut() {
        let link = out_dir.join(data_path(file));
        std::fs::create_dir_all(link.parent().unwrap_or(out_dir))?;
        _ = std::fs::remove_file(&link);
        tuner_sys::fs::link_or_copy(root.join(std::mem::take(&mut file.path)), link)?;
    }
    portable.kernel_mut().code.files.clear();
    let file = out_dir.join(plan_path(plan));
    std::fs::create_dir_all(file.parent().unwrap_or(out_dir))?;
    std::fs::write(file, portable.to_json())
}
