//! Saving priors and posteriors.

use nalgebra::{DMatrix, DVector};

use super::{Belief, Each, NormalInverseGamma, NormalInverseWishart, StudentT};
use crate::distributions::stored::require_cholesky;
use crate::error::{require_all_finite, require_finite, require_positive};
use crate::saving::{Storable, kind, saved};
use crate::storable;

saved!([] NormalInverseGamma, [] NormalInverseWishart, [] StudentT, [P] Belief<P>, [P] Each<P>);

storable! {
    [] NormalInverseGamma = "NormalInverseGamma";
    |prior| {
        mean: DVector<f64> = prior.mean(),
        strength = prior.strength(),
        shape = prior.shape(),
        scale = prior.scale(),
    }
    Self::new(mean.as_slice(), strength, shape, scale)
}

storable! {
    [] NormalInverseWishart = "NormalInverseWishart";
    |prior| {
        mean: DVector<f64> = prior.mean(),
        strength = prior.strength(),
        degrees = prior.degrees(),
        scale_factor: DMatrix<f64> = prior.lower,
    }
    {
        require_cholesky(&scale_factor, mean.len())?;
        let unit = DMatrix::identity(mean.len(), mean.len());
        Ok(Self { lower: scale_factor, ..Self::new(mean.as_slice(), strength, degrees, &unit)? })
    }
}

storable! {
    [] StudentT = "StudentT";
    |distribution| {
        location: DVector<f64> = distribution.location,
        degrees = distribution.degrees,
        scale_factor = distribution.lower,
    }
    {
        require_all_finite("location", location.as_slice())?;
        require_positive("the degrees of freedom", degrees)?;
        require_cholesky(&scale_factor, location.len())?;
        Ok(Self { location, degrees, lower: scale_factor })
    }
}

storable! {
    [P: Storable] Belief<P> = kind!("Belief", P);
    |belief| { posterior = belief.posterior, log_evidence = belief.log_evidence }
    require_finite("the log-evidence", log_evidence).map(|()| Self { posterior, log_evidence })
}

storable! {
    [P: Storable] Each<P> = kind!("Each", P);
    |each| { prior = each.0 }
    Ok(Self(prior))
}
