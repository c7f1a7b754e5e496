"""The sktime forecasters: one base class, and one thin file for each family."""
