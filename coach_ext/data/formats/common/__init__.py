"""What the importers of several families share: their interface, file trees and containers."""
