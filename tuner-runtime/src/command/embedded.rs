//! What a command's generated module does: pick its config, and check or fix the environment.

use std::ffi::OsString;
use std::io::Write;
use std::sync::LazyLock;

use tuner_core::device::Device;
use tuner_sys::env::{self, Variable};
use tuner_sys::process;

use super::error::{EnvError, Mismatch, MismatchKind};
use crate::choice::{Choice, Origin, Reason, Why, Winner};
use crate::error::Error;
use crate::launch::checked::Checked;

/// One command's tables and expressions.
pub trait Command: 'static {
    /// The generated `Shape`.
    type Shape: Copy + Eq;
    /// The generated `Config`.
    type Config: Copy;

    /// The name of its table.
    const NAME: &'static str;
    /// The winners, for all devices.
    const WINNERS: &'static [Winner<Self::Shape, Self::Config>];

    /// The default config.
    fn default_config(shape: Self::Shape, device: &Device) -> Checked<Self::Config>;

    /// The names and values of the variables.
    fn variables(config: &Self::Config) -> Vec<(&'static str, String)>;
}

/// The first visible GPU, or else the CPU. Of a GPU, only the name and `sm` are exact.
fn device() -> &'static Device {
    static DEVICE: LazyLock<Device> =
        LazyLock::new(|| tuner_cuda::nvml::gpu().unwrap_or_else(|| crate::host::cpu().clone()));
    &DEVICE
}

/// The default config on this machine.
pub fn default_for_command<C: Command>(shape: C::Shape) -> Result<C::Config, Error> {
    C::default_config(shape, device()).map_err(|violation| violation.in_kernel(C::NAME))
}

/// The config for this machine at `shape`.
pub fn command_choice<C: Command>(shape: C::Shape) -> Result<Choice<C::Config>, Error> {
    let device = device();
    let is_off = Variable::Mode.is("off");
    let mut winners = C::WINNERS.iter().filter(|_| !is_off);
    let Some(winner) = winners.find(|it| it.shape == shape && it.device == device.name) else {
        let why = match is_off {
            true => "TUNER_MODE is `off`",
            false => "it is not tuned for this device and shape",
        };
        return Ok(Choice {
            config: default_for_command::<C>(shape)?,
            origin: Origin::Default,
            reason: Some(Reason(Why::NoWinner(why))),
        });
    };
    let (origin, why) = winner.__record.exact_origin();
    Ok(Choice {
        config: winner.config,
        origin,
        reason: why.map(Reason),
    })
}

/// One variable: what it should be, and what it was when the process started.
struct Reading {
    name: &'static str,
    expected: String,
    at_start: Option<OsString>,
}

impl Reading {
    fn mismatch(self) -> Option<Mismatch> {
        let found = std::env::var_os(self.name);
        let kind = match &found {
            _ if found != self.at_start => MismatchKind::Late,
            None => MismatchKind::Missing,
            Some(value) if *value != *self.expected => MismatchKind::Different,
            Some(_) => return None,
        };
        Some(Mismatch {
            name: self.name,
            expected: self.expected,
            found,
            kind,
        })
    }
}

fn readings<C: Command>(shape: C::Shape) -> Result<Vec<Reading>, EnvError> {
    let variables = process::variables_at_start().map_err(EnvError::Unreadable)?;
    let at_start = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| &it.1);
    let is_trial = at_start(env::TRIAL).is_some_and(|name| name == C::NAME);
    let reading = |(name, tuned)| {
        let candidate = at_start(name).filter(|_| is_trial);
        Reading {
            name,
            expected: candidate.map_or(tuned, |value| value.to_string_lossy().into_owned()),
            at_start: at_start(name).cloned(),
        }
    };
    let config = command_choice::<C>(shape).map_err(EnvError::Shape)?.config;
    Ok(C::variables(&config).into_iter().map(reading).collect())
}

fn report(readings: Vec<Reading>) -> Result<(), EnvError> {
    let mismatches: Vec<_> = readings.into_iter().filter_map(Reading::mismatch).collect();
    if mismatches.is_empty() {
        Ok(())
    } else {
        Err(EnvError::Mismatches(mismatches))
    }
}

/// Checks that the process started with the variables of its config.
pub fn verify_env<C: Command>(shape: C::Shape) -> Result<(), EnvError> {
    report(readings::<C>(shape)?)
}

/// Starts the process again if it started without some variable.
pub fn ensure_env<C: Command>(shape: C::Shape) -> Result<(), EnvError> {
    let readings = readings::<C>(shape)?;
    if readings.iter().all(|reading| reading.at_start.is_some()) {
        for Reading {
            name,
            expected,
            at_start,
        } in readings
        {
            if let Some(own) = at_start.filter(|own| *own != *expected) {
                crate::error::warn(format_args!(
                    "keeping {name}={own:?}, though {expected:?} is tuned"
                ));
            }
        }
        return Ok(());
    }
    // The mark holds the process ID, which survives `exec`, so it does not apply to children.
    let mark = format!("TUNER_RESTARTED_{}", C::NAME);
    let own = std::process::id().to_string();
    if std::env::var_os(&mark).is_some_and(|marked| marked == *own) {
        return report(readings);
    }
    let mut again = process::own_command().map_err(EnvError::Restart)?;
    again.env(mark, own);
    for reading in readings {
        again.env(
            reading.name,
            reading.at_start.unwrap_or(reading.expected.into()),
        );
    }
    _ = std::io::stdout().flush();
    Err(EnvError::Restart(process::replace_with(&mut again)))
}
