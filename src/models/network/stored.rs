//! Saving the architectures of networks, whose weights are points.

use super::{Conditional, Features, Layers, Network, Output, Spin};
use crate::family::{ExponentialFamily, Mean, Natural};
use crate::geometry::{Manifold, Map};
use crate::saving::{LoadPoint, Storable, checked, kind};
use crate::storable;

storable!(Spin);

storable! {
    [] Features = "Features";
    |family| { columns = family.0 }
    checked(Self(columns))
}

storable! {
    [H: Manifold + Storable] Conditional<H> = kind!("Conditional", H);
    |output| { harmonium = output.0 }
    Ok(Self(harmonium))
}

storable! {
    [In: ExponentialFamily + Storable, Out: Output + Storable, H: Layers + Storable]
    Network<In, Out, H> = kind!("Network", In, Out, H);
    |network| { input = network.input, hidden = network.hidden, output = network.output }
    checked(Self { input, hidden, output })
}

impl<In: ExponentialFamily + Storable, Out: Output + Storable, H: Layers + Storable> LoadPoint
    for Network<In, Out, H>
{
    type Chart = Map<Mean, Natural>;
}
