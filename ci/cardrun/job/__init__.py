"""A test job, in the order it happens: plan, install, launch, execute, verdict, bundle."""
