use crate::error::Error;

pub(crate) fn bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::Failed(format!("could not get random bytes: {cause}")))?;
    Ok(bytes)
}

/// `N` random bytes, in hexadecimal.
pub(crate) fn name<const N: usize>() -> Result<String, Error> {
    Ok(hex(&bytes::<N>()?))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
