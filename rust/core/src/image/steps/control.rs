//! Steps that are made of others. The automatic policies are trees of these.

use std::sync::Arc;

use super::{Callback, Draws, Image, Step};

/// All of them, in order.
pub struct Sequence(pub Vec<Arc<dyn Step>>);

impl Step for Sequence {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        self.0.iter().try_for_each(|step| step.apply(image, draws))
    }
}

/// The one that `torch.randint` picks.
pub struct Choice(pub Vec<Arc<dyn Step>>);

impl Step for Choice {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        self.0.first()?;
        self.0[draws.below(self.0.len())].apply(image, draws)
    }
}

/// `then`, if `torch.rand` gives less than `bound`.
pub struct Chance {
    pub bound: f64,
    pub then: Arc<dyn Step>,
    pub otherwise: Option<Arc<dyn Step>>,
}

impl Step for Chance {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        if f64::from(draws.fraction()) < self.bound {
            return self.then.apply(image, draws);
        }
        self.otherwise.as_ref().map_or(Some(()), |step| step.apply(image, draws))
    }
}

/// The one that a callback gives for the image's size.
pub struct Called(pub Callback);

impl Step for Called {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        draws.call(&self.0, &[image.size])?.apply(image, draws)
    }
}
