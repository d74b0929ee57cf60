"""From a user's file or DataFrame to encoded inputs and a target."""
