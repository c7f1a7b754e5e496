# Times one R peer on the counts in a file, and prints the median CPU milliseconds.
arguments <- commandArgs(trailingOnly = TRUE)
y <- scan(arguments[2], quiet = TRUE)
order_1_1 <- list(past_obs = 1, past_mean = 1)

call <- switch(arguments[1],
  "tscount fit" = function() tscount::tsglm(y, order_1_1),
  "tscount predict" = local({
    fit <- tscount::tsglm(y, order_1_1)
    function() predict(fit, n.ahead = 12)
  }),
  "coconots" = function() coconots::cocoReg("Poisson", 1, y),
  "coconots order 2" = function() coconots::cocoReg("Poisson", 2, y),
  "spINAR semiparametric" = function() spINAR::spinar_est(y, 1),
  "spINAR order 1" = function() spINAR::spinar_est_param(y, 1, "ml", "poi"),
  "spINAR order 2" = function() spINAR::spinar_est_param(y, 2, "ml", "poi"),
  "hhh4" = local({
    suppressMessages(library(surveillance))
    series <- sts(y)
    function() hhh4(series, list(ar = list(f = ~1), end = list(f = ~1), family = "Poisson"))
  })
)

cpu <- function(n) sum(system.time(for (i in seq_len(n)) call())[1:2]) / n
invisible(call())
repeats <- ceiling(0.2 / max(cpu(1), 0.001))
cat(1000 * median(replicate(3, cpu(repeats))))
