//! Saving harmoniums and likelihoods.

use nalgebra::{DMatrix, Dyn};

use super::{
    AnyFamily, Coupling, Exact, FirstOrder, Full, Harmonium, Likelihood, Rectification, Rectified,
    Rectifies,
};
use crate::distributions::*;
use crate::error::{require_all_finite, require_count, require_finite};
use crate::family::{ExponentialFamily, Legendre, Natural};
use crate::geometry::Replicated;
use crate::saving::{LoadPoint, SerializedValue, Source, Storable, checked, kind, saved};
use crate::{Error, ErrorKind, Result, storable};

storable!(Full);
storable!(FirstOrder);
storable!(Exact);

/// A harmonium goes by the name of its alias, if it has one.
fn harmonium_kind(observable: &str, latent: &str, coupling: &str) -> String {
    match (latent, coupling) {
        ("Categorical", "Exact") => format!("Mixture<{observable}>"),
        (_, "Exact") => format!("Rectified<{observable}, {latent}>"),
        (_, "Full") => format!("Harmonium<{observable}, {latent}>"),
        _ => format!("Harmonium<{observable}, {latent}, {coupling}>"),
    }
}

storable! {
    [
        Obs: ExponentialFamily + Storable,
        Lat: ExponentialFamily + Storable,
        I: Coupling<Obs, Lat> + Storable
    ] Harmonium<Obs, Lat, I> = harmonium_kind(&Obs::kind(), &Lat::kind(), &I::kind());
    |harmonium| { observable = harmonium.observable(), latent = harmonium.latent() }
    checked(Self::coupled(observable, latent))
}

impl<Obs: ExponentialFamily + Storable, Lat: ExponentialFamily + Storable> LoadPoint
    for Harmonium<Obs, Lat>
{
    type Chart = Natural;
}

impl<Obs: NormalFamily + Storable, Lat: ExponentialFamily + Storable> LoadPoint
    for Harmonium<Obs, Lat, FirstOrder>
{
    type Chart = Natural;
}

saved!([Obs, Lat, I] Likelihood<Obs, Lat, I>);

impl<Obs: Legendre + Storable, Lat: Rectifies<Obs> + Storable> Storable for Likelihood<Obs, Lat> {
    fn kind() -> String {
        kind!("Likelihood", Obs, Lat, Exact)
    }

    fn store(&self) -> SerializedValue {
        SerializedValue::fields([
            ("families", self.harmonium.store()),
            ("bias", self.bias.store()),
            ("interaction", self.interaction.store()),
        ])
    }

    fn restore(source: &Source<'_>) -> Result<Self> {
        let [families, bias, interaction] = source.fields(["families", "bias", "interaction"])?;
        let (families, interaction): (Rectified<Obs, Lat>, Vec<f64>) =
            (families.read()?, interaction.read()?);
        let (rows, columns) = families.shape();
        require_count("entries in the interaction", rows * columns, interaction.len())?;
        // The rectification has a term for each of them, though only some interact.
        source.claim("latent statistics", families.latent().dim())?;
        let bias = families.observable().natural(bias.read::<Vec<f64>>()?)?;
        Self::new(&bias, families.latent().clone(), &DMatrix::from_vec(rows, columns, interaction))
    }
}

// This rectification is a fit to some stimuli, and so cannot be found again.
storable! {
    [Obs: Legendre + Storable, Lat: ExponentialFamily + Storable]
    Likelihood<Obs, Lat, Full> = kind!("Likelihood", Obs, Lat, Full);
    |likelihood| {
        families: Harmonium<Obs, Lat> = likelihood.harmonium,
        bias: Vec<f64> = likelihood.bias,
        interaction: Vec<f64> = likelihood.interaction,
        rho: Vec<f64> = likelihood.rectification().rho,
        constant = likelihood.rectification().constant,
    }
    {
        let (rows, columns) = families.shape();
        require_count("biases", rows, bias.len())?;
        require_count("entries in the interaction", rows * columns, interaction.len())?;
        require_all_finite("bias", &bias).and(require_all_finite("interaction", &interaction))?;
        require_count("rectification parameters", columns, rho.len())?;
        require_all_finite("rho", &rho)?;
        require_finite("the constant", constant)?;
        let rectification = Rectification { rho, constant };
        Ok(Self { harmonium: families, bias, interaction, rectification })
    }
}

/// Implements `Storable` for an [`AnyFamily`] that holds one of these families.
macro_rules! storable_families {
    ($($family:ty),* $(,)?) => {
        impl Storable for AnyFamily {
            fn kind() -> String {
                "AnyFamily".to_owned()
            }

            /// Any other family is stored by its description, which `restore` rejects before a file is written.
            fn store(&self) -> SerializedValue {
                let family = self.to_dynamic();
                let (kind, value) = None
                    $(.or_else(|| Some((<$family>::kind(), family.downcast_ref::<$family>()?.store()))))*
                    .unwrap_or_else(|| (format!("{self:?}"), None::<usize>.store()));
                SerializedValue::fields([("kind", kind.store()), ("family", value)])
            }

            fn restore(source: &Source<'_>) -> Result<Self> {
                let [kind, family] = source.fields(["kind", "family"])?;
                let kind: String = kind.read()?;
                $(if kind == <$family>::kind() {
                    return family.read::<$family>().map(Self::new);
                })*
                let reason = format!("the family {kind:.200} cannot be saved or loaded once its type is erased");
                Err(Error::new(ErrorKind::Unsupported, reason))
            }
        }
    };
}

storable_families!(
    Bernoulli, Binomial, Categorical, Multinomial, Poisson, Geometric, NegativeBinomial,
    ConwayMaxwellPoisson, Normal, KnownVarianceNormal, Exponential, Gamma, LogNormal,
    InverseGaussian, Beta, Dirichlet, VonMises, VonMisesFisher, MultivariateNormal,
    MultivariateNormal<Dyn, Diagonal>, MultivariateNormal<Dyn, Isotropic>,
    MultivariateNormal<Dyn, Known>, Replicated<Bernoulli>, Replicated<Binomial>,
    Replicated<Categorical>, Replicated<Poisson>, Replicated<Normal>,
    Replicated<KnownVarianceNormal>, Replicated<VonMises>,
);
