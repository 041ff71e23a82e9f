//! The rules of selection, on a backend whose functions are their symbols.

use std::borrow::Cow;
use std::ffi::c_void;
use std::ptr::null_mut;

use tuner_core::device::{Device, Ranks};
use tuner_core::dims::{LaunchDims, Resources};
use tuner_core::int::Int;

use super::arguments::{Argument, Buffer, Scalar, scalar};
use super::checked::{Checked, require, size};
use super::embedded::{Image, Part, Program, Spec, Unit};
use super::load::{Backend, Function, Outcome, Variants};
use super::selector::Selector;
use super::steps::{Launch, Size, Step};
use crate::choice::{Provenance, Record};
use crate::{Error, Origin, Winner};

const fn gpu(name: &'static str, family: &'static str, sm: u32, sm_count: u32) -> Device {
    Device {
        name: Cow::Borrowed(name),
        family: Cow::Borrowed(family),
        features: Cow::Borrowed(""),
        sm,
        sm_count,
        max_shared: 232_448,
        ranks: Ranks::ONE,
    }
}

static H100: Device = gpu("H100", "sm_9x", 90, 132);
static H100_SLICE: Device = gpu("H100", "sm_9x", 90, 16);
static H200: Device = gpu("H200", "sm_9x", 90, 132);
static B200: Device = gpu("B200", "sm_10x", 100, 148);
static B300: Device = gpu("B300", "sm_10x", 103, 148);
static A100: Device = gpu("A100", "sm_8x", 80, 108);
static V100: Device = gpu("V100", "sm_7x", 70, 80);

/// An image of one step, whose code is its symbol.
macro_rules! image {
    ($target:literal, $symbol:literal) => {
        Image {
            target: $target,
            parts: &[Part {
                step: 0,
                symbol: $symbol,
                resources: Resources {
                    registers: 32,
                    static_shared: 0,
                    dynamic_shared: None,
                    max_threads: 0,
                },
                code: (),
            }],
        }
    };
}

const fn program(tile: i64, images: &'static [Image<()>]) -> Program<i64, ()> {
    Program {
        config: tile,
        serves_default: tile == 4,
        units: &[Unit {
            step: 0,
            macros: "",
            entry: "compiled",
            source: None,
            flags: None,
        }],
        images,
    }
}

const fn winner(
    device: &'static Device,
    (shape, text): (usize, &'static str),
    program: usize,
    reusable: bool,
    provenance: Provenance,
) -> Winner<usize, i64> {
    Winner {
        device: "",
        shape,
        config: [4, 2, 16, 64, 128][program],
        time_us: 1.0,
        default_time_us: 2.0,
        __record: Record {
            device,
            shape: text,
            reusable,
            bounds: &[],
            provenance,
            program: Some(program),
            image: Some(0),
        },
    }
}

/// A kernel whose shape is `n` and whose config is a tile, by default 4. Its grid lies along z.
struct Tiled<const BORROW: bool = true>;

impl<const BORROW: bool> Spec for Tiled<BORROW> {
    type Shape = usize;
    type Config = i64;
    type Code = ();

    const NAME: &str = "tiled";
    const FIRST_SHAPE: usize = 64;
    const BORROW: bool = BORROW;
    const CONSTRAINTS: &[&str] = &["n % TILE == 0"];
    const WINNERS: &[Winner<usize, i64>] = &[
        winner(&H100, (64, "n = 64"), 1, true, Provenance::Tuned),
        winner(&H100, (4096, "n = 4096"), 2, true, Provenance::Shipped),
        winner(&H100, (512, "n = 512"), 3, false, Provenance::Tuned),
        winner(
            &H200,
            (1024, "n = 1024"),
            3,
            true,
            Provenance::Stale("NVRTC is newer"),
        ),
        winner(&B200, (1024, "n = 1024"), 4, true, Provenance::Tuned),
    ];
    const PROGRAMS: &[Program<i64, ()>] = &[
        program(
            4,
            &[image!("compute_75", "ptx 4"), image!("sm_90", "cubin 4")],
        ),
        program(2, &[image!("sm_90", "cubin 2")]),
        program(16, &[image!("sm_90", "cubin 16")]),
        program(64, &[image!("sm_90a", "cubin 64")]),
        program(128, &[image!("sm_100a", "cubin 128")]),
    ];

    fn fields(n: usize) -> impl AsRef<[usize]> {
        [n]
    }

    fn same_program(a: &i64, b: &i64) -> bool {
        a == b
    }

    fn default_config(_: usize, _: &Device) -> Checked<i64> {
        Ok(4)
    }

    fn buffers(n: usize, _: &Device) -> impl AsRef<[Buffer]> {
        [Buffer {
            name: "x",
            len: ("n", n.into()),
            workspace: None,
            align: 16,
        }]
    }

    fn launch(
        n: usize,
        &tile: &i64,
        _: &Device,
    ) -> Checked<Launch<impl AsRef<[Option<Size>]>, impl AsRef<[Scalar]>>> {
        let n = Int::from(n);
        require("n % TILE == 0", (n % tile).equals(0))?;
        let grid = [1, 1, size("n / TILE", n / tile)?];
        Ok(Launch {
            steps: [Some(Size { grid, ..Size::CALL })],
            scalars: [scalar::<i32>("n", n)?],
        })
    }
}

/// Refuses to load the symbols that it holds.
struct Refusing(&'static [&'static str]);

const REFUSED: Error = Error::Driver {
    code: 701,
    fatal: false,
};

impl Refusing {
    fn symbol(&self, function: &'static str) -> Outcome<Self> {
        match self.0.contains(&function) {
            true => Err(REFUSED),
            false => Ok(Function::plain(function)),
        }
    }
}

impl Backend for Refusing {
    type Code = ();
    type Function = &'static str;

    const IS_GPU: bool = true;

    fn load<K: Spec>(&mut self, _: &Device, _: &'static str, part: &Part<()>) -> Outcome<Self> {
        self.symbol(part.symbol)
    }

    fn compile<K: Spec>(&mut self, _: &Device, unit: &Unit) -> Outcome<Self> {
        self.symbol(unit.entry)
    }
}

type Kernel<const BORROW: bool = true> = Selector<Tiled<BORROW>, Refusing>;

fn load(device: &Device, refused: &'static [&'static str]) -> Result<Kernel, Error> {
    Selector::load(&mut Refusing(refused), device.clone(), Variants::All)
}

/// The origin and the function at `n`, which must be the same when remembered.
fn pick<const BORROW: bool>(kernel: &Kernel<BORROW>, n: usize) -> (Origin, &'static str) {
    let (choice, _, function) = kernel.select(n).unwrap();
    assert_eq!(kernel.choice(n), Ok(choice));
    assert_eq!(
        choice.reason.is_some(),
        matches!(choice.origin, Origin::Borrowed | Origin::Default)
    );
    (choice.origin, function.unwrap())
}

fn reason(kernel: &Kernel, n: usize) -> String {
    kernel.choice(n).unwrap().reason.unwrap().to_string()
}

/// Launches with `errors` as the first answers, and returns each function tried, with its grid.
fn launch(
    kernel: &Kernel,
    n: usize,
    errors: &[Error],
) -> (Result<(), Error>, Vec<(&'static str, u32)>) {
    let (mut tried, mut errors) = (Vec::new(), errors.iter());
    let arguments = [Argument::address(256), Argument::Computed];
    let mut step =
        |_: &Step, function: Option<_>, dims: &LaunchDims, pointers: &mut [*mut c_void]| {
            // SAFETY: they point to a pointer and to an `i32`.
            let values = unsafe { (*pointers[0].cast::<usize>(), *pointers[1].cast::<i32>()) };
            assert_eq!(values, (256, n as i32));
            tried.push((function.unwrap(), dims.grid[2]));
            errors.next().cloned().map_or(Ok(()), Err)
        };
    // SAFETY: these are the kernel's arguments.
    let result =
        unsafe { kernel.launch(n, &arguments, |run, _| run.each_step(null_mut(), &mut step)) };
    (result, tried)
}

#[test]
fn a_tuned_shape_gets_its_own_winner() {
    let kernel = load(&H100, &[]).unwrap();
    assert_eq!(pick(&kernel, 64), (Origin::Tuned, "cubin 2"));
    assert_eq!(pick(&kernel, 512), (Origin::Tuned, "cubin 64"));
    assert_eq!(pick(&kernel, 4096), (Origin::Shipped, "cubin 16"));
}

#[test]
fn another_shape_reuses_the_nearest_reusable_winner_by_ratio() {
    let kernel = load(&H100, &[]).unwrap();
    assert_eq!(pick(&kernel, 448), (Origin::Borrowed, "cubin 2"));
    assert_eq!(pick(&kernel, 576), (Origin::Borrowed, "cubin 16"));
    assert_eq!(
        reason(&kernel, 576),
        "it was tuned for n = 4096 on H100 with 132 SMs"
    );
    // The H200's winner has this very shape, but the device's own come first.
    assert_eq!(pick(&kernel, 1024), (Origin::Borrowed, "cubin 16"));
}

#[test]
fn a_winner_that_breaks_a_constraint_or_a_limit_is_passed_over() {
    let kernel = load(&H100, &[]).unwrap();
    assert_eq!(pick(&kernel, 4098), (Origin::Borrowed, "cubin 2"));
    assert_eq!(pick(&kernel, 16 * 65_535), (Origin::Borrowed, "cubin 16"));
    assert_eq!(pick(&kernel, 16 * 65_536), (Origin::Borrowed, "cubin 64"));
    assert_eq!(pick(&kernel, 131_076), (Origin::Default, "cubin 4"));
    assert!(reason(&kernel, 131_076).ends_with("breaks the constraint `n % TILE == 0` here"));
}

#[test]
fn a_shape_with_no_valid_config_is_an_error_that_names_the_cause() {
    let kernel = load(&A100, &[]).unwrap();
    let error = |n| kernel.choice(n).unwrap_err().to_string();
    assert_eq!(
        error(1023),
        "kernel `tiled` cannot run at this shape: the constraint `n % TILE == 0` does not hold"
    );
    assert!(
        error(4 * 65_536).ends_with("65536 blocks along the grid's z exceeds the limit of 65535")
    );
    assert!(error(1 << 31).ends_with("`n` is 2147483648, which does not fit in `i32`"));
    assert!(error(usize::MAX).contains("overflow"));
}

#[test]
fn other_devices_borrow_only_code_that_they_can_run() {
    let on = |device, n| pick(&load(device, &[]).unwrap(), n);
    assert_eq!(on(&H100_SLICE, 512), (Origin::Borrowed, "cubin 64"));
    assert_eq!(on(&B200, 1024), (Origin::Tuned, "cubin 128"));
    assert_eq!(on(&B300, 1024), (Origin::Default, "ptx 4"));
    assert_eq!(on(&A100, 1024), (Origin::Default, "ptx 4"));
    assert_eq!(on(&V100, 1024), (Origin::Default, "compiled"));
}

#[test]
fn a_stale_winner_is_borrowed_and_says_what_changed() {
    let kernel = load(&H200, &[]).unwrap();
    assert_eq!(pick(&kernel, 1024), (Origin::Borrowed, "cubin 64"));
    assert!(reason(&kernel, 1024).ends_with("; NVRTC is newer"));
}

#[test]
fn without_borrowing_all_that_was_not_tuned_gets_the_default() {
    let on = |device: &Device, n| {
        pick(
            &Kernel::<false>::load(&mut Refusing(&[]), device.clone(), Variants::All).unwrap(),
            n,
        )
    };
    assert_eq!(on(&H100, 64), (Origin::Tuned, "cubin 2"));
    assert_eq!(on(&H100, 128), (Origin::Default, "cubin 4"));
    assert_eq!(on(&H100_SLICE, 64), (Origin::Default, "cubin 4"));
}

#[test]
fn the_default_is_loaded_from_the_best_form_that_the_driver_takes() {
    let default = |refused| {
        let kernel =
            Kernel::<true>::load(&mut Refusing(refused), H100.clone(), Variants::Defaults)?;
        Ok(pick(&kernel, 64).1)
    };
    assert_eq!(default(&[]), Ok("cubin 4"));
    assert_eq!(default(&["cubin 4"]), Ok("ptx 4"));
    assert_eq!(default(&["cubin 4", "ptx 4"]), Ok("compiled"));
    assert_eq!(default(&["cubin 4", "ptx 4", "compiled"]), Err(REFUSED));
}

#[test]
fn a_winner_refused_at_load_gives_way_to_the_default_or_else_the_next() {
    let kernel = load(&H100, &["cubin 16"]).unwrap();
    assert_eq!(pick(&kernel, 4096), (Origin::Default, "cubin 4"));
    assert!(reason(&kernel, 4096).contains("n = 4096 on H100 with 132 SMs was refused"));
    assert_eq!(pick(&kernel, 1 << 19), (Origin::Borrowed, "cubin 64"));
}

#[test]
fn a_winner_refused_at_launch_is_replaced_in_the_same_call() {
    let kernel = load(&H100, &[]).unwrap();
    assert_eq!(launch(&kernel, 512, &[]), (Ok(()), vec![("cubin 64", 8)]));
    assert_eq!(
        launch(&kernel, 512, &[REFUSED]),
        (Ok(()), vec![("cubin 64", 8), ("cubin 4", 128)])
    );
    assert_eq!(launch(&kernel, 512, &[]), (Ok(()), vec![("cubin 4", 128)]));
    assert!(reason(&kernel, 512).contains("was refused"));
}

#[test]
fn a_fatal_error_or_one_that_the_default_shares_is_not_held_against_the_winner() {
    let kernel = load(&H100, &[]).unwrap();
    let fatal = || Error::Driver {
        code: 700,
        fatal: true,
    };
    assert_eq!(
        launch(&kernel, 512, &[fatal()]),
        (Err(fatal()), vec![("cubin 64", 8)])
    );
    assert_eq!(launch(&kernel, 512, &[REFUSED, REFUSED]).0, Err(REFUSED));
    assert_eq!(pick(&kernel, 512), (Origin::Tuned, "cubin 64"));
}

#[test]
fn an_empty_grid_launches_nothing() {
    assert_eq!(launch(&load(&H100, &[]).unwrap(), 0, &[]), (Ok(()), vec![]));
}

#[test]
fn buffers_are_checked_before_anything_runs() {
    let kernel = load(&H100, &[]).unwrap();
    let elements = [0u128; 65];
    // SAFETY: these are the kernel's arguments.
    let launch = |buffer| unsafe {
        kernel.launch(64, &[buffer, Argument::Computed], |_, _| {
            Err(Error::Driver {
                code: 1,
                fatal: true,
            })
        })
    };
    assert!(matches!(
        launch(Argument::slice(&elements[..63])),
        Err(Error::BufferTooShort {
            len: 63,
            needed: 64,
            ..
        })
    ));
    assert!(matches!(
        launch(Argument::address(8)),
        Err(Error::Misaligned {
            argument: "x",
            align: 16,
            ..
        })
    ));
    assert!(matches!(
        launch(Argument::slice(&elements)),
        Err(Error::Driver { .. })
    ));
}
