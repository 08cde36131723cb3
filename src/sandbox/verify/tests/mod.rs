mod cache;
mod checks;
mod fixture;
mod limits;
mod real_packages;
