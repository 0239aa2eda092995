"""The pull request bot, `autodiff-fix suggest`."""
