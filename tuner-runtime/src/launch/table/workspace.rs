//! How long a workspace must be, whichever config comes to run.

use super::Table;
use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::load::Backend;

impl<K: Spec, B: Backend> Table<K, B> {
    /// The length that the workspace with this index needs at `shape`.
    #[inline]
    pub(in crate::launch) fn workspace(
        &self,
        shape: K::Shape,
        index: usize,
    ) -> Result<usize, Error> {
        match self.workspaces[index].get(K::fields(shape).as_ref()) {
            Some([len, ..]) => Ok(len),
            None => self.workspace_anew(shape, index),
        }
    }

    /// It looks at all configs, and not only at the winners, since a re-tune may choose any.
    #[cold]
    #[inline(never)]
    fn workspace_anew(&self, shape: K::Shape, index: usize) -> Result<usize, Error> {
        self.decide(shape)?;
        let default = self.default_config(shape)?;
        // A winner may have a value that `values` no longer lists.
        let winners = K::WINNERS
            .iter()
            .chain(self.candidates.iter().map(|it| it.winner));
        let configs = K::workspace_configs(default).chain(winners.map(|it| it.config));
        let len = |config| Some(K::workspaces(shape, &config, &self.device).ok()?.as_ref()[index]);
        let most = configs.chain([default]).filter_map(len).max();
        let most = match most {
            Some(most) => most,
            None => K::workspaces(shape, &default, &self.device)
                .map_err(|violation| violation.in_kernel(K::NAME))?
                .as_ref()[index],
        };
        self.workspaces[index].insert(K::fields(shape).as_ref(), [most, 0, 0]);
        Ok(most)
    }
}
