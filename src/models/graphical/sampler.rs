//! The Gibbs sampler of a graph harmonium.

use rand::Rng;

use super::chains::Chains;
use super::family::CliqueFamily;
use super::summation::Summation;
use crate::family::ExponentialFamily;
use crate::gibbs::{Gibbs, Sweeper};
use crate::harmonium::GraphHarmonium;
use crate::numeric::{SeededRng, parallel, seeded, substream};
use crate::{Error, ErrorKind, Result};

/// The number of chains that share a random stream, and that form one parallel task.
const CHAINS_PER_GROUP: usize = 128;

struct GraphSweeper {
    family: CliqueFamily,
    theta: Vec<f64>,
    groups: Vec<Chains>,
    clamped: Vec<bool>,
}

impl Sweeper for GraphSweeper {
    fn sweep(&mut self, temperature: f64, rng: &mut SeededRng) -> Result<()> {
        let (seed, factors) = (rng.next_u64(), [temperature.recip(); 2]);
        let results = parallel::map(self.groups.iter_mut().zip(0..), |(group, index)| {
            group.sweep(&self.theta, factors, &self.clamped, &mut substream(seed, index))
        });
        results.into_iter().collect()
    }

    fn write_state(&self, chain: usize, out: &mut [f64]) {
        self.groups[chain / CHAINS_PER_GROUP].write_state(chain % CHAINS_PER_GROUP, out);
    }

    fn set_state(&mut self, chain: usize, x: &[f64]) {
        let group = &mut self.groups[chain / CHAINS_PER_GROUP];
        for site in &self.family.sites {
            group.set_values(site, chain % CHAINS_PER_GROUP, &x[site.columns.clone()]);
        }
    }

    fn set_clamped(&mut self, clamped: &[bool]) -> Result<()> {
        for site in self.family.sites.iter().filter(|site| !site.family.is_bits()) {
            let flags = &clamped[site.columns.clone()];
            if let Some(column) = flags.iter().position(|&x| x).filter(|_| flags.contains(&false)) {
                let reason =
                    format!("{} can be clamped in part only if its units are Bernoulli", site.id);
                return Err(Error::new(ErrorKind::Unsupported, reason)
                    .at_column(site.columns.start + column));
            }
        }
        self.clamped.copy_from_slice(clamped);
        Ok(())
    }
}

impl GraphHarmonium {
    /// Creates `chains` Gibbs chains. They start at exact draws if enumerating up to 1,024 states of some finite
    /// variables leaves the others independent. Otherwise each variable starts from its bias, and they need burn-in.
    ///
    /// A sweep resamples the variables in order, and a state has their [`columns`](Self::columns).
    pub fn gibbs(&self, chains: usize, rng: &mut (impl Rng + ?Sized)) -> Result<Gibbs<'static>> {
        let (family, theta) = CliqueFamily::from_graph(self)?;
        let (sizes, owned_family) = ([chains, family.column_count], family.clone());
        let support = Box::new(move |column| owned_family.support(column));
        Gibbs::new(sizes, support, seeded(rng.next_u64()), |rng| {
            crate::family::sample_size(chains, family.bias_count)?;
            let (summation, rows) = (Summation::new(&family, &[]), vec![&[][..]; chains]);
            let groups = rows.chunks(CHAINS_PER_GROUP).map(|rows| {
                let draws =
                    summation.is_cheap(1).then(|| summation.draw_exactly(&theta, rows.len(), rng));
                draws
                    .and_then(Result::ok)
                    .map_or_else(|| summation.start_chains(&theta, rows, rng), Ok)
            });
            let (groups, clamped) = (groups.collect::<Result<_>>()?, summation.clamped);
            Ok(Box::new(GraphSweeper { family, theta, groups, clamped }))
        })
    }
}
