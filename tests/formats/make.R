# Writes the small files in this folder. Needs haven and bit64. Run: Rscript tests/formats/make.R
setwd("tests/formats")
d <- data.frame(
  y = c(1.5, 2.5, NA, 4, 3.5, 7),
  whole = c(1L, NA, 3L, 4L, 5L, 6L),
  flag = c(TRUE, FALSE, NA, TRUE, FALSE, TRUE),
  name = c("a", NA, "\u00e9", "a", "\u00e9", "NA"),
  arm = factor(c("placebo", "drug", NA, "drug", "placebo", "drug"), c("placebo", "drug")),
  size = ordered(c("low", "high", "mid", "low", "high", "mid"), c("low", "mid", "high")),
  day = as.Date("2024-01-30") + c(0:4, NA),
  moment = as.POSIXct("2024-01-01 12:00", tz = "Europe/Paris") + 3600 * 0:5,
  spent = as.difftime(c(30, 60, 90, NA, 0, 15), units = "mins"),
  id = bit64::as.integer64("1234567890123456789") + c(0:4, NA)
)
d$scaled <- scale(1:6, scale = FALSE)
d$age <- haven::labelled_spss(c(20, 97, 999, 35, 40, 51), c("97 or older" = 97, refused = 999), na_values = 999)
d$vote <- haven::labelled(c(2, 1, 2, 1, NA, 1), c(yes = 1, no = 2))
d$sex <- haven::labelled_spss(c("M", "F", "X", "F", "M", "M"), c(Male = "M", Female = "F", Refused = "X"), na_values = "X")
saveRDS(cbind(d["y"], y = 1:6), "twice.rds")
saveRDS(tibble::as_tibble(d), "kinds.rds")
cars <- head(mtcars[1:3])
save(d, cars, file = "two.rda", compress = "xz")
saveRDS(lm(mpg ~ cyl, cars)$coefficients, "vector.rds")
