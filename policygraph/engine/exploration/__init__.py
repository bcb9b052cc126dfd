"""The explorers, which select the actions taken while learning."""
