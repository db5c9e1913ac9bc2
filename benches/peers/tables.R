# Times mclust and poLCA beside `benches/tables.rs`, on one thread. Run it from the crate's root:
#
#   OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 Rscript benches/peers/tables.R [COMMAND]
#
# COMMAND replaces `cargo bench -q --bench tables --`. A time is the shortest of five runs, without reading the file.

suppressPackageStartupMessages({
  library(mclust)
  library(poLCA)
})
command <- c(commandArgs(trailingOnly = TRUE), "cargo bench -q --bench tables --")[1]

compare <- function(name, table, job, size, run_peer) {
  peer_seconds <- Inf
  for (run in 1:5) {
    set.seed(1)
    peer_seconds <- min(peer_seconds, system.time(peer_value <- run_peer())[["elapsed"]])
  }
  path <- tempfile(fileext = ".csv")
  write.csv(table, path, row.names = FALSE)
  ours <- scan(text = system(paste("RAYON_NUM_THREADS=1", command, job, shQuote(path), size), intern = TRUE), quiet = TRUE)
  cat(sprintf(
    "%-20s ours %8.1f ms  peer %8.1f ms  ratio %5.1f  ours %.3f  peer %.3f\n",
    name, 1e3 * ours[1], 1e3 * peer_seconds, peer_seconds / ours[1], ours[2], peer_value
  ))
}

# The values are BICs, of which the lower is better.
tables <- list(
  wine = read.csv("data/wine.csv")[, 1:13], banknote = banknote[, -1], crabs = MASS::crabs[, 4:8],
  faithful = faithful, quakes = quakes[, 1:4], thyroid = thyroid[, -1]
)
for (name in names(tables)) {
  compare(name, tables[[name]], "structures", "", function() -Mclust(tables[[name]], verbose = FALSE)$bic)
}

# The values are log-likelihoods of three classes.
data(election, gss82, carcinoma, package = "poLCA")
tables <- list(election = election[, 1:12], gss82 = gss82, carcinoma = carcinoma)
for (name in names(tables)) {
  table <- tables[[name]]
  formula <- as.formula(sprintf("cbind(%s) ~ 1", paste(names(table), collapse = ", ")))
  compare(name, table, "classes", 3, function() {
    poLCA(formula, table, nclass = 3, nrep = 10, na.rm = FALSE, verbose = FALSE, calc.se = FALSE)$llik
  })
}
