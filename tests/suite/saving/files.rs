//! Files, other formats, and types of a user's own.

use std::fs;

use goal::Result;
use goal::prelude::*;
use serde::{Deserialize, Serialize};

use super::running::hidden_markov;
use super::{create_scratch_directory, sample};
use crate::support::*;

#[test]
fn a_file_stores_a_model_and_its_kind() -> Result<()> {
    let path = create_scratch_directory("kinds").join("model.json");
    let rbm = Rbm::from_json(&sample("rbm").json)?;
    hidden_markov()?.save(&path)?;
    assert_eq!(goal::saving::kind_of(&path)?, "StateSpace<States, MarkovChain, Table<Poisson>>");
    assert_error(Rbm::load(&path), ErrorKind::BadFile, &["model.json", "found StateSpace"]);
    rbm.save(&path)?;
    assert_eq!(Rbm::load(&path)?, rbm);

    let absent = path.with_file_name("absent.json");
    assert_error(Rbm::load(absent), ErrorKind::BadFile, &["cannot open", "absent.json"]);
    fs::write(&path, [0xff, 0]).unwrap();
    assert_error(Rbm::load(&path), ErrorKind::BadFile, &["model.json", "not valid JSON"]);
    Ok(())
}

#[test]
fn a_failed_save_leaves_the_old_file_whole() -> Result<()> {
    let directory = create_scratch_directory("failures");
    let (path, old, new) =
        (directory.join("rate.json"), GradientDescent::new(0.1), GradientDescent::new(0.2));
    old.save(&path)?;
    assert_error(GradientDescent::new(-1.0).save(&path), ErrorKind::InvalidParameter, &["rate"]);
    assert_error(new.save(&directory), ErrorKind::BadFile, &["cannot write"]);
    assert_error(
        new.save(directory.join("absent/rate.json")),
        ErrorKind::BadFile,
        &["cannot write"],
    );
    let mut permissions = fs::metadata(&path).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    assert_error(new.save(&path), ErrorKind::BadFile, &["read-only"]);
    assert_eq!(GradientDescent::load(&path)?, old);
    assert_eq!(fs::read_dir(directory).unwrap().count(), 1);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_follows_a_link_and_never_writes_into_the_old_file() -> Result<()> {
    let directory = create_scratch_directory("links");
    let [path, link, twin] = ["model", "link", "twin"].map(|name| directory.join(name));
    let (old, new) = (Poisson::with(1.0)?, Poisson::with(2.0)?);
    old.save(&path)?;
    std::os::unix::fs::symlink(&path, &link).unwrap();
    fs::hard_link(&path, &twin).unwrap();
    new.save(&link)?;
    assert_eq!((Poisson::load(path)?, Poisson::load(twin)?), (new, old));
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Experiment {
    name: String,
    model: HiddenMarkov<Poisson>,
    optimizer: Lbfgs,
    #[serde(with = "goal::saving")]
    generator: goal::numeric::SeededRng,
}

#[test]
fn a_model_sits_in_any_struct_and_any_format() -> Result<()> {
    let (model, optimizer) = (hidden_markov()?, Lbfgs::from_json(&sample("lbfgs").json)?);
    let settings = Experiment { name: "first".to_owned(), model, optimizer, generator: seeded(3) };
    let (text, bytes) =
        (serde_json::to_string(&settings).unwrap(), postcard::to_vec(&settings).unwrap());
    let copies: [Experiment; 2] =
        [serde_json::from_str(&text).unwrap(), postcard::from_bytes(&bytes).unwrap()];
    for copy in copies {
        assert_eq!(copy.model.to_json()?, settings.model.to_json()?);
        assert_eq!((&copy.optimizer, &copy.generator), (&settings.optimizer, &settings.generator));
    }

    let invalid = serde_json::from_str::<Experiment>(&text.replace("[[1],[6]]", "[[1],[-6]]"));
    assert!(invalid.is_err_and(|error| error.to_string().contains("`model.emission`")));
    for place in 0..bytes.len() {
        assert!(postcard::from_bytes::<Experiment>(&bytes[..place]).is_err());
        let mut damaged = bytes.clone();
        damaged[place] ^= 0x86;
        if let Ok(copy) = postcard::from_bytes::<Experiment>(&damaged) {
            assert!(copy.model.to_json().is_ok() && copy.optimizer.to_json().is_ok());
        }
    }
    Ok(())
}

/// The Weibull distributions of one shape.
#[derive(Clone, Debug, PartialEq)]
struct Weibull {
    shape: f64,
}

goal::storable!(Weibull { shape });

impl Manifold for Weibull {
    fn dim(&self) -> usize {
        1
    }
    fn validate(&self) -> Result<()> {
        goal::Error::require(self.shape > 0.0, "the shape", self.shape, "positive")
    }
}

impl ExponentialFamily for Weibull {
    fn support(&self, _: usize) -> Support {
        Support::POSITIVE
    }
    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = x[0].powf(self.shape);
    }
    fn log_base_measure(&self, x: &[f64]) -> f64 {
        self.shape.ln() + (self.shape - 1.0) * x[0].ln()
    }
    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[0] < 0.0
    }
}

impl Legendre for Weibull {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        -(-theta[0]).ln()
    }
}

impl DuallyFlat for Weibull {}
impl Parametrized for Weibull {}
impl Estimable for Weibull {}

/// Saves a family's points alone, in a mixture and in a hidden Markov model.
fn assert_round_trip<F: Estimable + Storable>(parts: [Point<Standard, F>; 2]) -> Result<()> {
    assert_eq!(F::from_json(&parts[0].to_json()?)?, parts[0]);
    let mixture = Mixture::with([0.4, 0.6], &parts)?;
    assert_eq!(Mixture::<F>::from_json(&mixture.to_json()?)?, mixture);
    let model = Hmm::with([0.4, 0.6], &matrix![0.9, 0.1; 0.2, 0.8], &parts)?;
    assert_eq!(HiddenMarkov::<F>::from_json(&model.to_json()?)?.components(), parts);
    Ok(())
}

#[test]
fn a_family_of_your_own_is_saved_and_checked() -> Result<()> {
    let point = |theta: f64| Point::<Standard, _>::new(Weibull { shape: 1.5 }, [theta]);
    let invalid = Weibull::from_json(&point(-1.0)?.to_json()?.replace("1.5", "-1.5"));
    assert_error(invalid, ErrorKind::InvalidParameter, &["the shape must be positive"]);
    assert_round_trip([point(-1.0)?, point(-0.3)?])
}

#[derive(Debug, PartialEq)]
struct Settings {
    noise: Option<Poisson>,
    floor: Option<f64>,
}

goal::storable!(Settings { noise, floor });
impl Save for Settings {}

#[test]
fn a_struct_of_your_own_keeps_its_options_and_rejects_a_nan() -> Result<()> {
    for (noise, floor) in [(Some(Poisson), None), (None, Some(f64::NEG_INFINITY))] {
        let settings = Settings { noise, floor };
        assert_eq!(Settings::from_json(&settings.to_json()?)?, settings);
    }
    let refused = Settings { noise: None, floor: Some(f64::NAN) }.to_json();
    assert_error(refused, ErrorKind::BadFile, &["`model.floor`", "NaN"]);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_writes_the_target_of_a_dangling_link() -> Result<()> {
    let (directory, model) = (create_scratch_directory("dangling"), Poisson::with(3.0)?);
    let [outer, inner, cycle] = ["outer", "inner", "cycle"].map(|name| directory.join(name));
    std::os::unix::fs::symlink("inner", &outer).unwrap();
    std::os::unix::fs::symlink(directory.join("model.json"), &inner).unwrap();
    model.save(&outer)?;
    assert!(outer.is_symlink() && inner.is_symlink());
    assert_eq!(Poisson::load(directory.join("model.json"))?, model);
    std::os::unix::fs::symlink("cycle", &cycle).unwrap();
    assert_error(model.save(&cycle), ErrorKind::BadFile, &["cycle"]);
    Ok(())
}

#[test]
fn a_byte_order_mark_is_ignored() -> Result<()> {
    let (path, model) =
        (create_scratch_directory("marked").join("model.json"), Poisson::with(3.0)?);
    fs::write(&path, format!("\u{feff}{}", model.to_json()?)).unwrap();
    assert_eq!(Poisson::load(&path)?, model);
    assert_eq!(goal::saving::kind_of(&path)?, "Point<Standard, Poisson, f64>");
    Ok(())
}
