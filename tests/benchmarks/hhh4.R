# surveillance's hhh4 on the counts and the weights in two files. Row i of the weights has site i's
# sources. It prints the median CPU milliseconds of a fit; or, given a period and a number of test
# rows, the mean log score of rolling one-step forecasts.
suppressMessages(library(surveillance))
arguments <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(arguments[1]))
weights <- t(as.matrix(read.csv(arguments[2])))
dimnames(weights) <- list(colnames(y), colnames(y))
own <- ~ -1 + fe(1, unitSpecific = TRUE)
shared <- arguments[3] == "shared"
control <- list(
  ar = list(f = if (ncol(y) == 2) own else ~1),
  ne = list(f = if (ncol(y) == 2) own else ~1, weights = weights),
  end = list(f = if (shared) ~1 else own),
  family = if (ncol(y) == 2) "NegBinM" else "NegBin1"
)
series <- sts(y, neighbourhood = weights)

if (length(arguments) == 3) {
  cpu <- function() sum(system.time(for (i in 1:10) hhh4(series, control))[1:2]) / 10
  cat(1000 * median(replicate(3, cpu())))
} else {
  period <- as.numeric(arguments[4])
  control$end$f <- addSeason2formula(control$end$f, if (ncol(y) == 2) c(1, 1) else 1, period)
  # oneStepAhead gives NA where a fit stops with a log rate on its way to minus infinity.
  log_score <- function(t) {
    control$subset <- 2:(t - 1)
    fit <- suppressWarnings(hhh4(series, control))
    means <- meanHHH(fit$coefficients, terms(fit), subset = t, total.only = TRUE)
    sizes <- exp(fit$coefficients[grep("overdisp", names(fit$coefficients))])
    -mean(dnbinom(y[t, ], size = sizes, mu = c(means), log = TRUE))
  }
  cat("", mean(sapply(tail(seq_len(nrow(y)), as.numeric(arguments[5])), log_score)))
}
