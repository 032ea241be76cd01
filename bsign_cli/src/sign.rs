//! `bsign sign`

use std::collections::HashSet;
use std::path::PathBuf;

use bsign_engine::{SigningKey, printable, read_key};
use rayon::prelude::*;

use crate::failure::{Failure, Status};
use crate::inputs::{Inputs, hash_each, signature_path};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The private key
    #[arg(long)]
    key: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let key = SigningKey::from_der(&read_key(&args.key)?);
    let key = key.map_err(|error| Failure::unusable(&args.key, error))?;
    let paths = args.inputs.paths()?;
    refuse_own_outputs(&paths)?;

    let messages = Failure::gather(hash_each(&paths, |_, message| Ok(message)))
        .map_err(|failure| failure.hint("nothing was signed"))?;
    let batch = key.sign_batch(&messages).map_err(|error| Failure::new(Status::Failed, error))?;
    let write = |(index, path): (usize, &PathBuf)| {
        output::replace(&signature_path(path), &batch.bsig(index))
    };
    Failure::gather(paths.par_iter().enumerate().map(write).collect())?;

    let plural = if paths.len() == 1 { "" } else { "s" };
    output::say(format_args!(
        "signed {} file{plural} with one {} signature",
        paths.len(),
        key.scheme()
    ));
    Ok(())
}

/// A second `bsign sign *` would sign `FILE.bsig` and then overwrite it.
fn refuse_own_outputs(paths: &[PathBuf]) -> Result<(), Failure> {
    let signatures: HashSet<_> =
        paths.iter().filter(|path| path.extension() == Some("bsig".as_ref())).collect();
    match paths
        .iter()
        .find(|path| !signatures.is_empty() && signatures.contains(&signature_path(path)))
    {
        Some(path) => {
            let cause = format!(
                "it would be signed, and then replaced by the signature of {}",
                printable(path)
            );
            Err(Failure::unusable(&signature_path(path), cause)
                .hint("leave .bsig files out of the list"))
        }
        None => Ok(()),
    }
}
