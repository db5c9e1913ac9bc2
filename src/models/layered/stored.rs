//! Saving deep harmoniums, belief networks and Helmholtz machines.

use super::{BeliefNetwork, Convolution, DeepHarmonium, HelmholtzMachine};
use crate::family::Natural;
use crate::harmonium::LayerFamily;
use crate::numeric::Real;
use crate::saving::{LoadPoint, SerializedValue, Source, Storable, checked, kind, saved};
use crate::{Result, storable};

storable! {
    [] Convolution = "Convolution";
    |convolution| {
        filters = convolution.filter_count,
        kernel = convolution.kernel_shape,
        stride = convolution.stride,
        wraps = convolution.wraps,
    }
    Ok(Self { filter_count: filters, kernel_shape: kernel, stride, wraps })
}

impl<Obs: LayerFamily + Storable, Lat: LayerFamily + Storable> Storable
    for DeepHarmonium<Obs, Lat>
{
    fn kind() -> String {
        kind!("DeepHarmonium", Obs, Lat)
    }

    fn store(&self) -> SerializedValue {
        let image_shape = self.patches.first().map(|patches| patches.input_shape);
        let convolutions = Vec::from_iter(self.patches.iter().map(|patches| patches.convolution));
        SerializedValue::fields([
            ("observable", self.observable.store()),
            ("hidden", self.hidden.store()),
            ("image_shape", image_shape.store()),
            ("convolutions", image_shape.map(|_| convolutions).store()),
        ])
    }

    fn restore(source: &Source<'_>) -> Result<Self> {
        let [observable, hidden, image_shape, convolutions] =
            source.fields(["observable", "hidden", "image_shape", "convolutions"])?;
        let family = Self::new(observable.read()?, hidden.read()?);
        match convolutions.read::<Option<Vec<Convolution>>>()? {
            None => checked(family),
            Some(list) => checked(family.with_convolutions(image_shape.read()?, &list)?),
        }
    }
}

impl<Obs: LayerFamily + Storable, Lat: LayerFamily + Storable> LoadPoint
    for DeepHarmonium<Obs, Lat>
{
    type Chart = Natural;
}

storable! {
    [T: Real + Storable] HelmholtzMachine<T> = kind!("HelmholtzMachine", T);
    |machine| {
        generative = machine.generative(),
        recognition = machine.recognition(),
        has_undirected_top = machine.has_undirected_top(),
    }
    Self::new(generative, recognition, has_undirected_top)
}

storable! {
    [T: Real + Storable] BeliefNetwork<T> = kind!("BeliefNetwork", T);
    |network| { rbms = network.rbms().to_vec() }
    Self::new(rbms)
}

saved!([T: Real] BeliefNetwork<T>, [T: Real] HelmholtzMachine<T>);
