"""The deep temporal-difference learners that section 5 of the TD paper proposes."""
