"""What lets an avatar act: the template's face and hands, fitted to the person and grafted onto any mesh."""
