"""The course: pictures, plots and widgets for the notebooks."""
