"""A window on the spectator's view. Clients move the spectator, and so do the keys."""

import math
import os

from coach_ext.carla.server09.actors import transform_of
from coach_ext.carla.server09.server import Server
from coach_ext.carla.server09.wire import Transform
from coach_ext.core.camera import Camera
from coach_ext.core.errors import InputError

_SIZE = (960, 540)
#: How far a key that is held moves and turns the spectator in each picture.
_MOVE_M = 1.0
_TURN_DEG = 3.0
_HIGHEST_M = 200.0


class SpectatorWindow:
    def __init__(self) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        self._pygame = pygame
        try:
            pygame.display.init()
            if pygame.display.get_driver() == "offscreen":
                raise pygame.error("there is no screen")
            self._screen = pygame.display.set_mode(_SIZE)
        except pygame.error as error:
            raise InputError(f"Cannot open a window ({error}). Leave --window out.") from None
        pygame.display.set_caption("coach serve: built-in simulator, not CARLA. W, A, S, D, Q, E and the arrows move.")

    def show(self, server: Server) -> bool:
        """Draw the present view. Returns False if the window has been closed."""
        pygame = self._pygame
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            return False
        episode = server.episode
        self._follow_keys(server)
        view = episode.view_from(episode.spectator.id, episode.moment(server.settings.step_s, server.sky))
        camera = Camera(
            fov_deg=90,
            forward_m=0,
            up_m=min(max(view.mount.z, 0.1), _HIGHEST_M),
            pitch_deg=min(max(view.mount.pitch, -90), 90),
            width=_SIZE[0],
            height=_SIZE[1],
        )
        picture = view.viewpoint.picture(view.moment, view.carrier, camera.space)
        self._screen.blit(pygame.image.frombuffer(picture.tobytes(), _SIZE, "RGB"), (0, 0))
        pygame.display.flip()
        return True

    def _follow_keys(self, server: Server) -> None:
        pygame = self._pygame
        held = pygame.key.get_pressed()
        spectator = server.episode.spectator.id
        now = transform_of(server.episode.body(spectator))
        change = Transform(
            x=_MOVE_M * (held[pygame.K_w] - held[pygame.K_s]),
            y=_MOVE_M * (held[pygame.K_d] - held[pygame.K_a]),
            z=_MOVE_M * (held[pygame.K_e] - held[pygame.K_q]),
            pitch=_TURN_DEG * (held[pygame.K_UP] - held[pygame.K_DOWN]),
            yaw=_TURN_DEG * (held[pygame.K_RIGHT] - held[pygame.K_LEFT]),
        )
        if any(change):
            pitch = math.copysign(min(abs(now.pitch + change.pitch), 90), now.pitch + change.pitch)
            server.episode.move(spectator, now.carrying(change._replace(pitch=pitch)))
